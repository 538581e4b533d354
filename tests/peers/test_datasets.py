"""Groups keep their meaning: what xarray and GDAL show before a conversion, they show after it."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from stores import (
    CUBE,
    SCENE,
    arrays,
    assert_same_dataset,
    files,
    gdal,
    gdal_arrays,
    gdal_nodata,
    gdal_raster,
    load,
    node,
    save,
)
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read, run, succeed

FORMATS = pytest.mark.parametrize("zarr_format", [2, 3])


def climate(path, zarr_format):
    """Much of CF at once: bounds, a 2-D coordinate, flags, a mask, labels, a scalar, and unmarked zeros."""
    grid = ("time", "y", "x")
    rng = np.random.default_rng(5)
    heat = rng.uniform(250, 300, (3, 4, 5))
    heat[0, 0, :2] = np.nan
    counts = rng.integers(0, 3, (3, 4, 5), dtype=np.int32)
    counts[1] = 0
    variables = {
        "packed": (grid, heat, {"units": "K", "ancillary_variables": "quality"}),
        "marked": (grid, heat.astype(np.float32), {"history": ["made", "up"]}),
        "counts": (grid, counts),
        "quality": (grid, counts.astype(np.uint8), {"flag_values": [0, 1, 2], "flag_meanings": "good fair bad"}),
        "is_land": (grid[1:], counts[0] > 0),
        "y_bounds": (("y", "side"), np.arange(8).reshape(4, 2) / 3),
        "version": ((), np.int64(2**53 + 1)),
    }
    coords = {
        "time": np.array(["2020-01-01T00:00:01", "2020-02-29T12:00", "2021-01-01"], "datetime64[ns]"),
        "y": ("y", np.arange(4) / 3, {"bounds": "y_bounds"}),
        "x": np.arange(5, dtype=np.int64),
        "lat": (grid[1:], rng.uniform(40, 50, (4, 5))),
        "site": ("x", ["Oslo", "Łódź", "", "Lima", "Perth"]),
    }
    steps = {"chunks": (1, 4, 5)}
    encoding = {
        "packed": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 275.0, "_FillValue": -9999, **steps},
        "marked": {"_FillValue": np.float32(1e20), **steps},
        "counts": steps,
    }
    attrs = {"title": "Température", "nested": {"a": [1, 2.5, None]}}
    return save(path, variables, zarr_format=zarr_format, coords=coords, attrs=attrs, encoding=encoding)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    found = {"scene": SCENE, "cube": CUBE}
    # A plain GeoTIFF in between leaves behind the attributes that xarray wrote.
    tiff, plain = folder / "red.tif", ["-co", "PROFILE=GeoTIFF", "--config", "GDAL_PAM_ENABLED", "NO"]
    gdal("gdal_translate", *plain, f'ZARR:"{SCENE}":/red', tiff)
    for version in [2, 3]:
        found[f"xarray{version}"] = climate(folder / f"xarray{version}.zarr", version)
        found[f"gdal{version}"] = path = folder / f"gdal{version}.zarr"
        options = ["-co", f"FORMAT=ZARR_V{version}", "-co", "ARRAY_NAME=red", "-co", "BLOCKSIZE=64,64"]
        gdal(
            "gdal_translate", "-of", "Zarr", "-a_nodata", 0, "-a_scale", 0.0001, "-a_offset", -0.1, *options, tiff, path
        )
    return found


EACH_DATASET = pytest.mark.parametrize("name", ["scene", "cube", "xarray2", "xarray3", "gdal2", "gdal3"])


def other_format(path):
    return 5 - node(path).metadata.zarr_format


def assert_gdal_agrees(got, given):
    """Each variable has the same CRS, scale and offset, and as nodata the input's or xarray's marker."""
    before, after = gdal_arrays(given), gdal_arrays(got)
    for name, variable in load(given).data_vars.items():
        if variable.ndim < 2:
            continue
        for key in ["srs", "scale", "offset"]:
            assert after[name].get(key) == before[name].get(key), f"{key} of {name}"
        if (marker := variable.encoding.get("_FillValue")) is not None:
            allowed = [gdal_nodata(before[name]), repr(float(marker))]
            narrow = np.float32 if variable.encoding["dtype"] == np.float32 else float
            assert repr(narrow(gdal_nodata(after[name]))) in [repr(narrow(one)) for one in allowed if one], name


def with_gdals_nodata(path):
    """GDAL's v3 store as xarray would show it if it knew that the fill value is the marker."""
    data = load(path)
    return data.assign(red=data.red.where(node(path / "red")[...] != node(path / "red").fill_value))


@EACH_DATASET
@pytest.mark.parametrize("change", ["copy", "rechunk", "f64"])
def test_xarray_and_gdal_see_no_change(datasets, name, change, tmp_path):
    given, out = datasets[name], tmp_path / "out.zarr"
    expected = with_gdals_nodata(given) if (name, change) == ("gdal3", "f64") else load(given)
    main = next(expected[name] for name in ["red", "sst", "packed"] if name in expected)
    flags = {"copy": [], "rechunk": ["--chunks", f"{main.dims[0]}=-1,{main.dims[-1]}=3"], "f64": ["--dtype=f64"]}
    convert(given, out, *flags[change])

    assert_same_dataset(load(out), expected)
    assert_gdal_agrees(out, given)
    stored = node(out / main.name)
    if change == "rechunk":
        assert (stored.chunks[0], stored.chunks[-1]) == (main.shape[0], 3)
    if change == "f64":
        assert stored.dtype == np.float64


@EACH_DATASET
def test_a_trip_to_the_other_format_and_back_changes_nothing(datasets, name, tmp_path):
    given = source = datasets[name]
    for out in [tmp_path / "there.zarr", tmp_path / "back.zarr"]:
        convert(source, out, "--zarr-format", other_format(source))
        assert node(out).metadata.zarr_format == other_format(source)
        assert_same_dataset(load(out), with_gdals_nodata(given) if name == "gdal3" else load(given))
        assert_gdal_agrees(out, given)
        source = out


@pytest.mark.parametrize(("name", "flags"), [("scene", []), ("gdal2", []), ("gdal3", [])])
def test_gdal_keeps_the_crs_transform_and_nodata_in_the_other_format(datasets, name, flags, tmp_path):
    """In v3 GDAL writes its nodata only as `fill_value`, which is no marker to xarray."""
    convert(datasets[name], tmp_path / "out.zarr", "--zarr-format", other_format(datasets[name]), *flags)
    raster = gdal_raster(tmp_path / "out.zarr", "red")
    assert "UTM zone 33N" in raster["coordinateSystem"]["wkt"]
    assert raster["geoTransform"] == [500000, 10, 0, 4650000, 0, -10]
    assert raster["bands"][0]["noDataValue"] == 0


@FORMATS
def test_dtype_changes_only_data_variables(datasets, zarr_format, tmp_path):
    given = datasets[f"xarray{zarr_format}"]
    convert(given, tmp_path / "out.zarr", "--dtype", "f32")
    before, after = arrays(given), arrays(tmp_path / "out.zarr")
    assert before.keys() == after.keys()
    for name, array in before.items():
        assert after[name].dtype == (
            np.float32 if name in ["packed", "marked", "counts", "is_land"] else array.dtype
        ), name
        np.testing.assert_array_equal(after[name][...], array[...], name)


def test_dtype_leaves_int64_times_and_float64_latitudes_exactly_as_they_were(tmp_path):
    convert(CUBE, tmp_path / "out.zarr", "--dtype", "f32")
    for name, dtype in [("time", np.int64), ("lat", np.float64)]:
        before, after = read(CUBE / name), read(tmp_path / "out.zarr" / name)
        assert (before.astype(np.float32).astype(dtype) != before).any()
        assert (after.dtype, after.tobytes()) == (dtype, before.tobytes())


def test_a_coordinate_given_as_input_is_converted(tmp_path):
    convert(CUBE / "lat", tmp_path / "lat.zarr", "--dtype", "f32")
    np.testing.assert_array_equal(read(tmp_path / "lat.zarr"), read(CUBE / "lat").astype(np.float32), strict=True)


@FORMATS
@pytest.mark.parametrize("given", [SCENE, CUBE], ids=["scene", "cube"])
def test_consolidated_metadata_describes_the_output(given, zarr_format, tmp_path):
    out = tmp_path / "out.zarr"
    convert(given, out, "--dtype", "f32", "--chunks", "1KiB", "--zarr-format", zarr_format)
    assert_same_dataset(load(out, consolidated=True), load(given))


def test_metadata_is_not_consolidated_where_the_input_was_not(datasets, tmp_path):
    convert(datasets["xarray2"], tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr/.zmetadata").exists()


@pytest.mark.parametrize(("given", "gone", "kept"), [(SCENE, "nir", "red"), (CUBE, "rain", "sst")], ids=["v3", "v2"])
def test_stale_consolidated_metadata_is_not_trusted(given, gone, kept, tmp_path):
    stale = shutil.copytree(given, tmp_path / "stale.zarr")
    (stale / gone).rename(stale / "renamed")
    zarr.open_array(stale / kept).attrs["comment"] = "added later"
    convert(stale, tmp_path / "out.zarr")
    assert_same_dataset(load(tmp_path / "out.zarr", consolidated=True), load(stale))


@FORMATS
def test_nested_groups_and_other_files_are_carried(zarr_format, tmp_path):
    given, out = tmp_path / "in.zarr", tmp_path / "out.zarr"
    tree = xr.DataTree.from_dict(
        {
            "/": xr.Dataset(coords={"x": [0.1, 0.2]}, attrs={"level": 0}),
            "/a/b": xr.Dataset({"v": ("x", np.array([1, 2], np.int16))}, attrs={"level": 2}),
            "/empty": xr.Dataset(attrs={"level": 1}),
        }
    )
    tree.to_zarr(given, zarr_format=5 - zarr_format)
    extras = {"README.txt": b"read me", "OME/METADATA.ome.xml": b"<OME/>", "a/b/v/notes.bin": bytes(range(256))}
    for name, content in extras.items():
        (given / name).parent.mkdir(exist_ok=True)
        (given / name).write_bytes(content)
    convert(given, out, "--zarr-format", zarr_format, "--dtype", "f32")
    xr.testing.assert_identical(xr.open_datatree(out, engine="zarr", consolidated=True), tree)
    assert files(out).items() >= extras.items()
    assert node(out / "a/b/v").dtype == np.float32


NOT_NUMBERS = {
    "text": np.array(["", "ice", "Łódź", "a" * 300, "x", "y"], np.dtypes.StringDType()),
    "unicode": np.array(["", "ice", "Łódź", "four", "x", "y"], "<U4"),
    "bytes": np.array([b"", b"ice", b"\xff\x01", b"four", b"x", b"y"], "S4"),
    "dates": np.array(["NaT", "1970-01-01", "1969-12-31", "2020-02-29", "2262-01-01", "1900-01-01"], "M8[s]"),
    "spans": np.array(["NaT", 0, -1, 2**62, 5, 6], "m8[ms]"),
    "records": np.array([(i, i / 3, b"ab"[:i]) for i in range(6)], [("n", "<i2"), ("f", "<f8"), ("s", "S2")]),
}


@FORMATS
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize(
    ("flags", "taken"),
    [(["--dtype", "f32"], np.s_[:]), (["--chunks", "3,2"], np.s_[:]), (["--select", "1:,::-2"], np.s_[1:, ::-2])],
    ids=["dtype", "chunks", "select"],
)
def test_strings_dates_and_records_are_carried_to_the_other_format(zarr_format, flags, taken, tmp_path):
    given, out = tmp_path / "in.zarr", tmp_path / "out.zarr"
    group = zarr.create_group(given, zarr_format=5 - zarr_format)
    for name, row in {"numbers": np.arange(6, dtype=np.float32), **NOT_NUMBERS}.items():
        values = np.stack([np.roll(row, shift) for shift in range(4)])
        # The last chunks are never written, and read as the fill value.
        array = group.create_array(name, shape=(5, 6), dtype=values.dtype, chunks=(2, 4))
        array[:4] = values
    convert(given, out, "--zarr-format", zarr_format, *flags)
    for name, array in arrays(given).items():
        got = node(out / name)
        assert (got.metadata.zarr_format, got.chunks == (3, 2)) == (zarr_format, "--chunks" in flags), name
        np.testing.assert_array_equal(got[...], array[...][taken], name, strict=True)


@FORMATS
def test_var_keeps_a_variable_and_what_it_depends_on(datasets, zarr_format, tmp_path):
    given = datasets[f"xarray{zarr_format}"]
    convert(given, tmp_path / "out.zarr", "--var", "pack*", "--var", "counts")
    assert_same_dataset(load(tmp_path / "out.zarr"), load(given)[["packed", "quality", "counts", "y_bounds"]])


def test_var_keeps_the_crs(tmp_path):
    convert(SCENE, tmp_path / "out.zarr", "--var", "red")
    assert_same_dataset(load(tmp_path / "out.zarr", consolidated=True), load(SCENE)[["red"]])


def test_var_that_matches_nothing_lists_the_variables(tmp_path):
    message = fail(CUBE, tmp_path / "out.zarr", "--var", "snow", status=COMMAND_AT_FAULT)
    assert all(word in message for word in ["snow", "rain", "sst"])


def test_info_shows_each_array_with_its_packing_and_nodata():
    lines = {line.split()[0]: line for line in succeed("--info", CUBE).splitlines()[1:]}
    assert lines.keys() >= arrays(CUBE).keys()
    for part in ["12", "18", "24", "time, lat, lon", "int16", "blosc", "scale 0.01", "offset 285", "nodata -32768"]:
        assert part in lines["sst"]
    listed = {array["path"]: array for array in json.loads(succeed("--info", "--json", SCENE))["arrays"]}
    for name, array in arrays(SCENE).items():
        assert (listed[name]["shape"], listed[name]["dtype"]) == (list(array.shape), array.dtype.name)


@FORMATS
@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("time=1:,x=1:4", {"time": np.s_[1:], "x": np.s_[1:4]}),
        ("y=::-1,x=::2", {"y": np.s_[::-1], "x": np.s_[::2]}),
        (":2,:,3:", {"time": np.s_[:2], "x": np.s_[3:]}),
        ("time=-1", {"time": -1}),
        ("x=4", {"x": 4}),
    ],
)
def test_select_is_isel(datasets, zarr_format, selection, expected, tmp_path):
    given = datasets[f"xarray{zarr_format}"]
    convert(given, tmp_path / "out.zarr", "--select", selection)
    assert_same_dataset(load(tmp_path / "out.zarr"), load(given).isel(expected))


@pytest.mark.parametrize(
    ("selection", "transform"),
    [
        ("y=20:100,x=30:", [500300, 10, 0, 4649800, 0, -10]),
        # Each pixel keeps its centre, so the corner moves out by half of the pixels that are skipped.
        ("y=::2,x=1::4", [499995, 40, 0, 4650005, 0, -20]),
        ("y=::-1", [500000, 10, 0, 4648400, 0, 10]),
    ],
)
def test_select_moves_the_geotransform_with_the_coordinates(selection, transform, tmp_path):
    convert(SCENE, tmp_path / "out.zarr", "--select", selection)
    out = load(tmp_path / "out.zarr")
    assert [float(number) for number in out.crs.attrs["GeoTransform"].split()] == transform
    assert (out.x[0], out.y[0]) == (transform[0] + transform[1] / 2, transform[3] + transform[5] / 2)
    assert gdal_raster(tmp_path / "out.zarr", "red")["geoTransform"] == transform


def test_an_unknown_dimension_is_refused_with_the_nearest_one(tmp_path):
    assert '"time"' in fail(CUBE, tmp_path / "out.zarr", "--select", "tme=0:3", status=COMMAND_AT_FAULT)


def test_a_fault_in_one_variable_names_it_and_leaves_no_store(tmp_path):
    message = fail(SCENE, tmp_path / "out.zarr", "--dtype", "i16", status=DATA_AT_FAULT)
    assert ("nir" in message and "45000" in message) or ("red" in message and "40000" in message)
    assert not (tmp_path / "out.zarr").exists()


def test_a_selection_by_coordinate_value_does_not_pass_in_silence(tmp_path):
    done = run(CUBE, tmp_path / "out.zarr", "--select", "lat=40:50", "--quiet")
    assert "lat" in done.stderr and "position" in done.stderr


def test_select_rewrites_the_spatial_convention(tmp_path):
    place = {"spatial:transform": [10, 0, 100, 0, -10, 60], "spatial:shape": [6, 4], "spatial:bbox": [100, 0, 140, 60]}
    given = save(tmp_path / "in.zarr", {"v": (("y", "x"), np.ones((6, 4)), place)}, attrs=place)
    convert(given, tmp_path / "out.zarr", "--select", "y=1:3,x=1:")
    got = load(tmp_path / "out.zarr")
    moved = {"spatial:transform": [10, 0, 110, 0, -10, 50], "spatial:shape": [2, 3], "spatial:bbox": [110, 30, 140, 50]}
    assert got.attrs == got.v.attrs == moved

    boxed = save(tmp_path / "boxed.zarr", {"v": (("y", "x"), np.ones((6, 4)), {"proj:bbox": [100, 0, 140, 60]})})
    assert "proj:bbox" in fail(boxed, tmp_path / "cut.zarr", "--select", "y=1:3", status=DATA_AT_FAULT)


@FORMATS
def test_times_and_spans_that_are_variables_keep_their_type(zarr_format, tmp_path):
    seen = np.array(["2020-01-01T00:00:01", "NaT", "2024-01-01"], "datetime64[ns]")
    variables = {"seen": ("x", seen), "age": ("x", seen - seen[0]), "v": ("x", [1, 2, 3])}
    given = save(tmp_path / "in.zarr", variables, zarr_format=5 - zarr_format)
    convert(given, tmp_path / "out.zarr", "--dtype", "f16", "--zarr-format", zarr_format)
    assert_same_dataset(load(tmp_path / "out.zarr"), load(given))


def test_fill_value_keeps_gdal_from_masking_unmarked_zeros_in_v3(datasets, tmp_path):
    given, out = datasets["xarray2"], tmp_path / "out.zarr"
    convert(given, out, "--var", "counts", "--zarr-format", "3", "--fill-value", "-1")
    assert gdal_nodata(gdal_arrays(out)["counts"]) == "-1.0"
    xr.testing.assert_identical(load(out).counts, load(given).counts)


@FORMATS
def test_xarray_reads_our_strings_of_any_length(zarr_format, tmp_path):
    names = np.array(["Oslo", "", "Łódź"], object)
    given = save(tmp_path / "in.zarr", {"note": ("site", names)}, coords={"site": names}, zarr_format=5 - zarr_format)
    convert(given, tmp_path / "out.zarr", "--zarr-format", zarr_format, "--chunks", "site=2")
    xr.testing.assert_identical(load(tmp_path / "out.zarr"), load(given))


def test_var_follows_every_attribute_that_names_another_array(tmp_path):
    given, values = tmp_path / "in.zarr", [0.1, 0.2]
    variables = {
        "v": ("z", values, {"cell_measures": "area: cell"}),
        "cell": ("z", values),
        "surface": ("z", values),
        "seasons": (("z", "side"), [values, values]),
        "unrelated": ("z", values),
    }
    z = ("z", values, {"formula_terms": "ps: surface", "climatology": "seasons"})
    convert(save(given, variables, coords={"z": z}), tmp_path / "out.zarr", "--var", "v", "--dtype", "f32")
    types = {name: array.dtype.name for name, array in arrays(tmp_path / "out.zarr").items()}
    assert types == {"v": "float32", "cell": "float64", "surface": "float64", "seasons": "float64", "z": "float64"}


def test_layout_flags_reach_the_coordinates_and_value_flags_do_not(tmp_path):
    out = tmp_path / "out.zarr"
    layout = ["--zarr-format", "3", "--codec", "gzip", "--chunks", "lat=3", "--shards", "lat=9"]
    convert(CUBE, out, *layout, "--keepbits", "2", "--nodata", "-30000", "--in-nodata", "30.1")
    lat = node(out / "lat")
    assert (lat.chunks, lat.shards, lat.compressors[0].to_dict()["name"]) == ((3,), (9,), "gzip")
    assert_same_dataset(load(out).coords.to_dataset(), load(CUBE).coords.to_dataset())
