"""Joins keep codes as codes, masks as masks, and what bands, planes and scalar coordinates say of themselves."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.enums import ColorInterp

from stores import load, ome, validate_ome
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read

DAYS = "s_{time:%Y%m%d}.tif"
APPEND = ["--append", "time"]
CODES = np.tile(np.uint8([1, 9]), (4, 2))
RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scene(day, values=CODES, *, left=0, nodata=None, mask=None, palette=None, **stated):
    name, values = f"s_2020010{day}.tif", values.reshape(-1, 4, 4)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, left, 0, -10, 40), "nodata": nodata}
    with rasterio.open(name, "w", "GTiff", 4, 4, len(values), dtype=values.dtype, **place) as file:
        for key, value in stated.items():
            setattr(file, key, value)
        if palette:
            file.write_colormap(1, palette)
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
    return name


def plane(name, value, place, **stated):
    sizes = {"axes": "YX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Plane": {k: [v] for k, v in place.items()}}
    tifffile.imwrite(name, np.full((8, 8), value, "u1"), ome=True, metadata=sizes | stated)
    return name


def refused_both_ways(first, second, saying):
    assert saying in fail(DAYS, "joined", status=DATA_AT_FAULT)
    convert(first, "store", "--concat", "time", *APPEND)
    assert saying in fail(second, "store", "--concat", "time", *APPEND, status=DATA_AT_FAULT)


@pytest.mark.parametrize("masked", [1, 2])
@pytest.mark.parametrize("flags", [[], ["--allow-gaps"]])
def test_an_input_without_a_mask_is_all_valid(masked, flags):
    for day in (1, 2):
        scene(day, mask=CODES == 1 if day == masked else None)
    convert(DAYS, "out", *flags)
    convert("out", "values", "--each", "a", "--dtype", "f32")
    expected = [np.where((CODES == 1) | (day != masked), CODES, np.nan) for day in (1, 2)]
    assert_array_equal(load("values").band_data, expected)


def test_an_addition_without_a_mask_is_all_valid():
    first, second = scene(1, mask=CODES == 1), scene(2)
    for name in (first, second):
        convert(name, "out", "--concat", "time", *APPEND, "--chunks", "time=3")
    assert_array_equal(read("out/mask") > 0, [CODES == 1, CODES > 0])
    for _ in range(2):
        convert(DAYS, "dated", *APPEND)
        Path(first).unlink(missing_ok=True)
        scene(3)
    assert_array_equal(read("dated/mask") > 0, [CODES == 1, CODES > 0, CODES > 0])
    scene(1, mask=CODES == 1)
    convert(second, "bare", "--concat", "time", *APPEND)
    assert "--concat" in fail(first, "bare", "--concat", "time", *APPEND, status=DATA_AT_FAULT)


@pytest.mark.parametrize(
    ("count", "key", "one", "other", "saying"),
    [
        (3, "colorinterp", RGB, RGB[::-1], "color_interpretation"),
        (2, "units", ["m", "K"], ["ft", "degC"], "band_units"),
        (1, "descriptions", ["B4"], ["B8"], "description"),
        (1, "palette", {1: (255, 0, 0), 9: (0, 0, 255)}, {9: (255, 0, 0), 1: (0, 0, 255)}, "color_table"),
    ],
)
def test_bands_and_codes_of_other_meanings_are_refused(count, key, one, other, saying):
    values = np.stack([CODES] * count)
    refused_both_ways(scene(1, values, **{key: one}), scene(2, values, **{key: other}), saying)


def test_descriptions_may_differ_in_their_dates_or_along_bands():
    scene(1, descriptions=["NDVI 2020-01-01"]), scene(2, descriptions=["NDVI 2020-01-02"])
    convert(DAYS, "dated")
    scene(1, descriptions=["red"]), scene(2, descriptions=["nir"])
    convert("s_{band}.tif", "bands")
    convert("s_{var}.tif", "variables")


def test_the_units_of_bands_follow_their_names():
    values = np.stack([CODES, CODES + 1])
    scene(1, values, descriptions=["h", "t"], units=["m", "K"])
    scene(2, values[::-1], descriptions=["t", "h"], units=["K", "m"])
    convert(DAYS, "out")
    assert_array_equal(load("out").band_data, [values, values])
    assert load("out").band_data.band_units == ["m", "K"]


def test_swapped_lookup_tables_are_refused():
    red, green = (np.outer(np.eye(3)[part], np.arange(256)).astype("u1") for part in (0, 1))
    for name, tables in [("a.tif", [red, green]), ("b.tif", [green, red])]:
        tifffile.imwrite(name, np.zeros((2, 8, 8), "u1"), imagej=True, metadata={"axes": "CYX", "LUTs": tables})
    assert "--channels" in fail("a.tif", "b.tif", "out", "--concat", "t", status=DATA_AT_FAULT)
    convert("a.tif", "a.zarr", "--channels", "red,green")
    convert("b.tif", "b.zarr", "--channels", "green,red")
    convert("a.zarr", "b.zarr", "out", "--concat", "t")


def test_codes_are_not_averaged_after_a_gap():
    convert(scene(1), scene(2, left=80), "out", "--concat", "x", "--allow-gaps", "--pyramid", "2")
    assert_array_equal(load("out/0").band_data, np.hstack([CODES, np.full((4, 4), np.nan), CODES]))
    assert set(np.unique(load("out/1").band_data.fillna(1))) <= {1, 9}


def test_one_inputs_marker_stays_valid_in_another():
    values = np.tile(np.uint8([0, 255, 2, 3]), (4, 1))
    scene(1, values, nodata=0), scene(2, values, nodata=255)
    convert(DAYS, "out")
    assert read("out/band_data").dtype == "u2"
    assert_array_equal(load("out").band_data[:, 0], [[np.nan, 255, 2, 3], [0, np.nan, 2, 3]])
    convert(DAYS, "bits", "--expr", "odd=(a&1)>0", "--dtype", "u8")
    assert_array_equal(load("bits").odd[:, 0], [[np.nan, 1, 0, 1], [0, np.nan, 0, 1]])


@pytest.mark.parametrize("kind", ["u1", "u2", "i2"])
@pytest.mark.parametrize("markers", [(None, 100), (100, None)])
def test_a_later_marker_does_not_change_what_was_computed(kind, markers):
    for day, marker in enumerate(markers, 1):
        scene(day, CODES.astype(kind), nodata=marker)
        convert(DAYS, "out", *APPEND, "--each", "a/7")
    assert_allclose(load("out").band_data, [CODES / 7] * 2, rtol=1e-6)


def test_a_default_fill_equals_the_marker_that_declares_it():
    for day in (0, 1):
        with netCDF4.Dataset(f"{day}.nc", "w") as file:
            file.createDimension("time", 1), file.createDimension("s", 2)
            file.createVariable("time", "f8", "time")[:] = day
            file.createVariable("v", "f4", ("time", "s"))[:] = day
            file.createVariable("depth", "f4", "s")[0] = 5
    convert("0.nc", "0.zarr")
    convert("0.zarr", "1.nc", "out", "--concat", "time")
    assert_array_equal(load("out").depth, [5, np.nan])


def test_an_inputs_own_scalar_coordinate_labels_a_field():
    for member in (1, 2):
        for number, depth in [(1, 2.5), (2, 5.0)]:
            own = {"depth": ((), depth, {"units": "m"})}
            xr.Dataset({"v": ("s", [depth * member])}, own).to_netcdf(f"g_{number}_{member}.nc")
    for number, pattern in enumerate(["g_{depth}_1.nc", "g_{depth}_{member}.nc"]):
        convert(pattern, f"{number}.zarr")
        assert_array_equal(load(f"{number}.zarr").depth, [2.5, 5.0])
        assert load(f"{number}.zarr").depth.units == "m"
    assert_array_equal(load("1.zarr").v.sel(depth=5.0, member=2), [10])
    assert "call the field" in fail("g_1_{depth}.nc", "out", status=DATA_AT_FAULT)


@pytest.mark.parametrize(
    ("axis", "key", "stated", "flags"),
    [("z", "PositionZ", {}, ["--pixel-size", "z=2um"]), ("t", "DeltaT", {"TimeIncrement": 2}, [])],
)
def test_planes_go_to_their_stated_positions(axis, key, stated, flags):
    for number, at in enumerate([0.0, 6.1, 2.0]):
        plane(f"p{number}.ome.tif", number + 1, {key: at}, **stated)
    assert "--allow-gaps" in fail("p*.tif", "out", "--concat", axis, *flags, status=DATA_AT_FAULT)
    assert f"--concat {axis}" in fail(f"p{{{axis}}}.ome.tif", "out", *flags, status=DATA_AT_FAULT)
    convert("p*.tif", "out", "--concat", axis, "--allow-gaps", *flags)
    assert_array_equal(read("out/0")[:, 0, 0], [1, 3, np.nan, 2])
    validate_ome("out")
    convert("p*.tif/0", "plain", "--concat", axis)
    assert_array_equal(read("plain")[:, 0, 0], [1, 2, 3])


def test_a_pixel_size_gets_past_a_stages_jitter():
    names = [plane(f"p{n}.ome.tif", n, {"PositionX": 100 + n / 100, "PositionXUnit": "µm"}) for n in range(2)]
    assert "--pixel-size x=0.5" in fail(*names, "out", "--concat", "t", status=DATA_AT_FAULT)
    convert(*names, "out", "--concat", "t", "--pixel-size", "x=0.5um")
    assert ome("out")["multiscales"][0]["datasets"][0]["coordinateTransformations"][1]["translation"][-1] == 100


def test_channels_do_not_swap_their_names():
    for name in ("DAPI", "GFP"):
        tifffile.imwrite(f"q_{name}.tif", CODES)
    assert "DAPI,GFP" in fail("q_{c}.tif", "out", "--channels", "GFP,DAPI", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("flags", [[], ["--select", "x=2:"]])
def test_joined_tiles_keep_a_transform(flags):
    convert(scene(1, left=40), scene(2), "out", "--concat", "x", *flags)
    stated = zarr.open_array("out/spatial_ref").attrs["GeoTransform"]
    assert [float(term) for term in stated.split()] == [20 if flags else 0, 10, 0, 40, 0, -10]


def test_planes_are_appended_at_their_stated_times():
    flags = ["--concat", "t", "--append", "t"]
    planes = [plane(f"p{t}.ome.tif", t + 1, {"DeltaT": 10.2 * t}, TimeIncrement=10) for t in range(4)]
    convert(planes[0], "out", *flags)
    convert(planes[1], "out", *flags)
    for wrong in (planes[1], planes[3]):
        assert "belongs at 20.2 s" in fail(wrong, "out", *flags, status=DATA_AT_FAULT)
    convert(*planes[2:], "out", *flags)
    assert_array_equal(read("out/0")[:, 0, 0], [1, 2, 3, 4])
    validate_ome("out")


@pytest.mark.parametrize("marker", [-9.0, np.nan])
def test_appended_floats_stay_missing(marker):
    for day, value, fill in [(0, 5, None), (1, np.nan, marker)]:
        data = xr.Dataset({"v": (("time", "x"), np.float32([[1, value]]))}, {"time": [day]})
        data.to_netcdf(f"{day}.nc", encoding={"v": {"_FillValue": fill}})
        convert(f"{day}.nc", "store", *APPEND)
    convert("store", "count", "--expr", "n=count(v > 3)")
    assert load("count").n == 3
