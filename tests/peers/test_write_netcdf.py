"""NetCDF files show what the Zarr store of the same job shows, and ncdump, CDO and GDAL open them."""

import json

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from exports import cube, opened, tool
from stores import CUBE, FIXTURES, SCENE, gdal, load, save
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, write

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]
FILES = FIXTURES / "files"


def assert_shows_the_store(source, *flags, **options):
    convert(source, "out.zarr", *flags)
    convert(source, "out.nc", *flags, "--verify")
    got, expected = opened("out.nc", **options), load("out.zarr", **options)
    for data in (got, expected):
        for owner in (data, *data.variables.values()):
            owner.attrs = {key: np.asarray(value).tolist() for key, value in owner.attrs.items()}
    # CDO reads no WKT, so the file also has CF's parameters, and the unit of the map's coordinates.
    if "spatial_ref" in expected.variables and "grid_mapping_name" not in expected.spatial_ref.attrs:
        by_pyproj = pyproj.CRS(expected.spatial_ref.attrs["crs_wkt"]).to_cf()
        expected.spatial_ref.attrs |= {
            key: by_pyproj[key] for key in got.spatial_ref.attrs.keys() - expected.spatial_ref.attrs
        }
        expected.x.attrs["units"] = expected.y.attrs["units"] = "m"
    xr.testing.assert_identical(got, expected)
    tool("ncdump", "out.nc")
    return got


@pytest.mark.parametrize("source", [CUBE, SCENE, *(FILES / name for name in ["classic.nc", "cube.nc", "scene.tif"])])
@pytest.mark.parametrize(
    "flags", [[], ["--each", "a * 2"], ["--dtype", "i16", "--pack", "auto"], ["--codec", "none", "--chunks", "1KiB"]]
)
def test_the_file_shows_what_the_store_shows(source, flags):
    assert_shows_the_store(source, *flags)
    # CDO reads no coordinate of strings, whoever wrote it.
    if source.name != "scene.tif":
        tool("cdo", "-s", "sinfon", "out.nc")
    gdal("gdalmdiminfo", "out.nc")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_type_and_kind_of_attribute(zarr_format):
    numbers = {name: ("n", np.arange(3, dtype=name)) for name in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f8"]}
    others = {
        "flag": ("n", [True, False, True]),
        "names": (("n", "m"), np.array([["å", ""], ["b c", "d"], ["e", "f"]])),
        "objects": ("n", np.array(["x", "", "ζ"], object)),
        "codes": ("n", np.array([b"ab", b"c", b""])),
        "one": ((), 1.5),
        "word": ((), "alone"),
        "span": ("n", pd.to_timedelta([1, 2, None], "h")),
        "when": ("n", pd.to_datetime(["2001-01-01", None, "2001-01-03"])),
        "empty": (("none", "n"), np.zeros((0, 3))),
        "m": (("n", "m"), np.ones((3, 2))),
    }
    attrs = {"text": "né", "blank": "", "big": 2**40, "list": [1.5, 2], "words": ["a", "b"], "long": "x" * 70_000}
    save("in.zarr", numbers | others, attrs=attrs, zarr_format=zarr_format)
    got = assert_shows_the_store("in.zarr")
    assert {name: got[name].dtype for name in numbers} == {name: np.dtype(name) for name in numbers}


def test_storage_and_an_unlimited_time():
    cube().to_zarr("in.zarr")
    convert("in.zarr", "out.nc", "--chunks", "time=2,lat=100")
    with netCDF4.Dataset("out.nc", "a") as file:
        assert [name for name, dim in file.dimensions.items() if dim.isunlimited()] == ["time"]
        filters = file["t"].filters()
        assert (file["t"].chunking(), filters["shuffle"], filters["complevel"]) == ([2, 6, 8], True, 1)
        file["t"][5], file["time"][5] = 7, 5
    assert_array_equal(opened("out.nc").t, [*cube().t.values, np.full((6, 8), 7)])
    means = tool("cdo", "-s", "outputf,%.4f", "-fldmax", "-seltimestep,1/5", "out.nc").split()
    assert_allclose(np.float64(means), cube().t.max(("lat", "lon")), atol=1e-4)


@pytest.mark.parametrize("codec", ["gzip:1", "gzip:9", "zstd"])
def test_large_chunks_of_noise(codec):
    data = cube(times=3, rows=300, columns=400)
    data.to_zarr("in.zarr")
    convert("in.zarr", "out.nc", "--codec", codec, "--chunks", "time=2,lat=300,lon=400")
    xr.testing.assert_identical(opened("out.nc"), data)
    convert("in.zarr", "one.nc", "--codec", codec, "--chunks", "time=2,lat=300,lon=400", "--threads", 1)
    with open("out.nc", "rb") as one, open("one.nc", "rb") as other:
        assert one.read() == other.read()


@pytest.mark.parametrize("codec", ["gzip", "none"])
def test_times_need_not_come_first(codec):
    data = cube().transpose("lat", "time", "lon").expand_dims(issued=pd.date_range("2020", periods=3), axis=2)
    data.to_zarr("in.zarr")
    convert("in.zarr", "out.nc", "--chunks", "4,2,2,3", "--codec", codec, "--verify")
    xr.testing.assert_identical(opened("out.nc"), data)


def test_groups_share_the_dimensions_above_them():
    data = cube()
    tree = xr.DataTree.from_dict({"/": data, "/a": data * 2, "/a/b": xr.Dataset({"v": ("k", [1, 2])}, {"k": [5, 6]})})
    tree.to_zarr("in.zarr")
    convert("in.zarr", "out.nc")
    xr.testing.assert_identical(xr.open_datatree("out.nc").load(), xr.open_datatree("in.zarr", engine="zarr").load())


@pytest.mark.parametrize(("dtype", "value"), [("u2", 65535), ("i2", -32767), ("u1", 255), ("f4", 9.96921e36)])
def test_a_valid_value_at_the_default_fill_stays_valid(dtype, value):
    values = np.array([0, 1, value], dtype)
    write("in.zarr", values, dims=["x"])
    convert("in.zarr", "out.nc")
    read = netCDF4.Dataset("out.nc")["data"][:]
    assert not np.ma.is_masked(read) and read.dtype == dtype
    assert_array_equal(read, values)


def test_a_type_with_no_free_value_is_refused():
    write("in.zarr", np.arange(65536, dtype="u2"), dims=["x"])
    assert "--dtype" in fail("in.zarr", "out.nc", status=DATA_AT_FAULT)


def test_markers_and_ranges_have_the_stored_type():
    attrs = {"valid_range": [0, 100], "missing_value": -5, "_FillValue": -9, "flag_values": [1], "scale_factor": 2}
    write("in.zarr", np.int16([1, -5, -9, 101]), dims=["x"], attributes=attrs)
    convert("in.zarr", "out.nc")
    variable = netCDF4.Dataset("out.nc")["data"]
    assert {key: variable.getncattr(key).dtype.name for key in attrs} == dict.fromkeys(attrs, "int16") | {
        "scale_factor": "float64"
    }
    assert variable[:].tolist() == [2, None, None, None]


def test_absent_chunks_read_as_they_did():
    for name, fill, attrs in [("marked", -9, {"_FillValue": -9}), ("plain", 7, {})]:
        array = zarr.create_array(name, shape=(4,), chunks=(2,), dtype="i2", fill_value=fill, attributes=attrs)
        array[:2] = 1
        convert(name, f"{name}.nc")
        assert h5py.File(f"{name}.nc")[name][:].tolist() == [1, 1, fill, fill]


def test_numpys_times_become_cfs():
    times = np.array(["2020-01-01T06", "NaT"], "M8[s]")
    write("in.zarr", times, dims=["n"])
    convert("in.zarr", "out.nc")
    assert_array_equal(opened("out.nc")["data"], times)


@pytest.mark.parametrize("through", ["", "array.zarr"])
def test_a_single_array_keeps_its_place(through):
    source = FILES / "scene.tif"
    if through:
        convert(source, through, "--expr", "a[0]")
    convert(through or source, "out.nc", "--expr", "a" if through else "a[0]")
    with rasterio.open(source) as expected:
        seen = json.loads(gdal("gdalmdiminfo", "out.nc"))["arrays"]["data"]
        assert rasterio.CRS.from_wkt(seen["srs"]["wkt"]) == expected.crs
        with rasterio.open("NETCDF:out.nc:data") as got:
            assert got.transform.almost_equals(expected.transform) and got.crs == expected.crs
            assert_array_equal(got.read(1, masked=True).filled(0), expected.read(1, masked=True).filled(0))


def test_a_pyramid_is_a_group_for_each_level():
    convert(SCENE, "out.nc", "--pyramid", 2)
    convert(SCENE, "out.zarr", "--pyramid", 2)
    xr.testing.assert_equal(opened("out.nc", group="1"), load("out.zarr/1"))


@pytest.mark.parametrize(
    ("dtype", "flags", "saying"),
    [
        ("f2", [], "--dtype f32"),
        ("c8", [], "real(a)"),
        ("f4", ["--codec", "blosc"], "gzip"),
        ("f4", ["--shards", "2"], "Zarr"),
    ],
)
def test_what_netcdf_lacks_is_refused(dtype, flags, saying):
    write("in.zarr", np.ones(4, dtype))
    assert saying in fail("in.zarr", "out.nc", *flags, status=COMMAND_AT_FAULT)


def attribute_types(path):
    with netCDF4.Dataset(path) as file:
        owners = {"": file, **file.variables}
        return {(name, key): repr(own.getncattr(key)) for name, own in owners.items() for key in own.ncattrs()}


def packed_file(kind="NETCDF4"):
    f4, i2 = np.float32, np.int16
    described = {
        "p": {"scale_factor": f4(0.01), "add_offset": f4(273.15), "valid_range": i2([-5, 3000]), "level": np.int8(3)},
        "physical": {"scale_factor": f4(0.5), "valid_range": f4([0.1, 20]), "actual_range": f4([0.5, 1.5])},
        "wide": {"scale_factor": 0.5, "add_offset": 1.0, "missing_value": i2(-8)},
    }
    with netCDF4.Dataset("in.nc", "w", format=kind) as file:
        file.dx = f4(0.3)
        file.createDimension("counter", None)
        file.createDimension("time", 3)
        for name, attributes in described.items():
            variable = file.createVariable(name, "i2", ("counter", "time"))
            variable[:] = [[1, 2, 3], [4, 5, 6]]
            variable.setncatts(attributes)
    return "in.nc"


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("flags", [[], ["--select", "counter=0:2"], ["--chunks", "1,2"]])
def test_attributes_keep_their_types_and_dimensions_stay_unlimited(kind, flags):
    convert(packed_file(kind), "out.nc", *flags)
    assert attribute_types("out.nc") == attribute_types("in.nc")
    got = opened("out.nc")
    xr.testing.assert_identical(got, opened("in.nc"))
    assert (got.p.dtype, got.wide.dtype, got.encoding["unlimited_dims"]) == ("f4", "f8", {"counter"})


def test_a_join_keeps_the_packing_and_a_new_packing_is_double():
    convert(packed_file(), "in.nc", "joined.nc", "--concat", "counter", "--var", "p")
    joined = opened("joined.nc")
    assert (joined.p.dtype, joined.encoding["unlimited_dims"]) == ("f4", {"counter"})
    convert("in.nc", "out.nc", "--var", "p", "--dtype", "i16", "--pack", "auto")
    assert opened("out.nc").p.dtype == "f8"


def test_a_range_under_unsigned_has_the_stored_type():
    write("in.zarr", np.int8([1, -6, -2]), dims=["x"], attributes={"_Unsigned": "true", "valid_range": [0, 250]})
    convert("in.zarr", "out.nc")
    variable = netCDF4.Dataset("out.nc")["data"]
    assert variable.valid_range.dtype == "i1" and variable[:].tolist() == [1, 250, None]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_wide_integers_with_the_default_fill_stay_exact(dtype):
    values = np.array([2**60 + 1, netCDF4.default_fillvals[dtype]], dtype)
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("id", dtype, ("x",))[:] = values
    convert("in.nc", "out.nc")
    assert opened("out.nc").id.values.tolist() == values.tolist()
    assert netCDF4.Dataset("out.nc")["id"][:].tolist() == [2**60 + 1, None]
    write("in.zarr", values, dims=["x"])
    assert f"--in-nodata {values[1]}" in fail("in.zarr", "valid.nc", status=DATA_AT_FAULT)
    for flags, second in [(["--in-nodata", values[1]], None), (["--nodata", 0], values[1])]:
        convert("in.zarr", "valid.nc", "--overwrite", *flags)
        assert netCDF4.Dataset("valid.nc")["data"][:].tolist() == [2**60 + 1, second]


@pytest.mark.parametrize("source", ["in.tif", "in.zarr"])
def test_a_rotated_map_with_no_crs_is_placed(source):
    transform, values = rasterio.Affine(10, 2, 100, 3, -10, 500), np.arange(12, dtype="u1").reshape(3, 4)
    with rasterio.open("in.tif", "w", "GTiff", 4, 3, 1, dtype="uint8", transform=transform) as file:
        file.write(values, 1)
    placed = {"spatial:transform": list(transform)[:6], "spatial:dimensions": ["y", "x"]}
    write("in.zarr", values, dims=["y", "x"], attributes=placed)
    convert(source, "out.nc")
    convert("out.nc", "back.tif")
    for name in ["out.nc", "back.tif"]:
        with rasterio.open(name) as file:
            assert (file.transform, file.crs) == (transform, None)
            assert_array_equal(file.read(1), values)
