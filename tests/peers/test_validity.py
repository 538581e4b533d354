"""What is missing stays missing, and classes stay classes: against numpy.ma, netCDF4 and GDAL."""

import json

import netCDF4
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from stores import gdal, gdal_arrays, gdal_nodata, load, node, save
from support import DATA_AT_FAULT, convert, fail, read, succeed

PLACE = {"crs": 32633, "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}


def value(path, expression, *flags):
    return json.loads(succeed(path, "-", "--expr", expression, *flags))


def geotiff(path, values, mask=None, **options):
    values = np.array(values, ndmin=3)
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], dtype=values.dtype, **PLACE, **options) as file:
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
    return path


def netcdf(path, values, file_format="NETCDF4", **attrs):
    """A variable with exactly these stored values and attributes."""
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.createDimension("x", len(values))
        variable = file.createVariable("v", values.dtype, ("x",), zlib=True, chunksizes=(min(3, len(values)),))
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable[:] = values
    return path


def as_netcdf4_reads(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][:].astype("f8").filled(nan)


V = np.ma.masked_equal([[-9, 0, 5, 7], [3, -9, 0, -9], [-9, -9, -9, -9], [1, 2, 0, 4]], -9)
W = np.ma.masked_equal([[1, -9, 0, 2], [0, 0, -9, 6], [1, 0, -9, 3], [1, 2, 3, 0]], -9)


@pytest.fixture(params=["marker", "NaN", "range", "flags"])
def masked_pair(request, tmp_path):
    def variable(values):
        stored, attrs = {
            "marker": (values.filled(-9).astype("i2"), {"_FillValue": -9}),
            "NaN": (values.astype("f4").filled(nan), {}),
            "range": (values.filled(-9).astype("i2"), {"valid_min": 0}),
            "flags": (values.filled(200).astype("u1"), {"_FillValue": 200, "flag_masks": [1, 2, 4]}),
        }[request.param]
        return ("row", "column"), stored, attrs

    return save(tmp_path / "in.zarr", {"v": variable(V), "w": variable(W)})


def settled(one, other, by):
    """`one & other` if `by` is False, and `one | other` if it is True."""
    is_settled = (one == by).filled(False) | (other == by).filled(False)
    return np.ma.array(np.where(is_settled, by, not by), mask=(one.mask | other.mask) & ~is_settled)


def spoilt(result, axis):
    return np.ma.array(result.data, mask=V.mask.any(axis))


TESTS = {
    "v > 0": V > 0,
    "v != w": V != W,
    "~(v == 0)": ~(V == 0),
    "isin(v, [0, 5])": np.ma.array(np.isin(V.data, [0, 5]), mask=V.mask),
    "where(v > 0, 1, 2)": np.ma.where(V > 0, 1, 2),
    "where(v > 0, w, 0.5)": np.ma.where(V > 0, W, 0.5),
    "where(isnan(v), 8, v > 0)": (V > 0).astype(int).filled(8),
    "(v > 0) & (w > 0)": settled(V > 0, W > 0, False),
    "(v > 0) | (w > 0)": settled(V > 0, W > 0, True),
    "(v > 0) + (w > 0)": (V > 0).astype(int) + (W > 0),
    "(v > 0) * 0.5": (V > 0) * 0.5,
    "8 // ((v > 2) + (v <= 2))": np.ma.array(np.full(V.shape, 8), mask=V.mask),
    "nan_to_num(v > 0)": (V > 0).filled(False),
    "nansum(v > 0, axis=1)": (V > 0).sum(1).filled(0),
    "count_nonzero(v, axis=1)": (V != 0).sum(1).filled(0),
    "count(v > 0, axis=1)": V.count(1),
    "nanmean(v > 0, axis=1)": (V > 0).mean(1),
    "nanmax(v > 2, axis=1)": (V > 2).astype(int).max(1),
    "sum(v > 0, axis=1)": spoilt((V > 0).sum(1), 1),
    "mean(v > 0, axis=1)": spoilt((V > 0).mean(1), 1),
    "any(v > 4, axis=1)": np.ma.masked_invalid([1, nan, nan, 0]),
    "all(v > 0, axis=1)": np.ma.masked_invalid([0, 0, nan, 0]),
    "nansum(v > 0, axis=1, every=2)": (V > 0).reshape(4, 2, 2).sum(2).filled(0),
    "nancumsum(v > 0, axis=1)": (V > 0).filled(False).cumsum(1),
    "diff(v > 0, axis=1)": (V > 0)[:, 1:] != (V > 0)[:, :-1],
}


def test_a_test_of_a_missing_element_is_missing(masked_pair):
    for expression, expected in TESTS.items():
        got = np.array(value(masked_pair, expression), "f8")
        assert_allclose(got, np.ma.filled(expected.astype("f8"), nan), rtol=1e-6, err_msg=expression)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_integer_result_declares_its_marker_only_if_it_holds_it(masked_pair, tmp_path, zarr_format):
    out, expressions = tmp_path / "out.zarr", ["--expr", "wet=v>0", "--expr", "known=(v>0)|isnan(v)"]
    assert "--dtype u8" in fail(masked_pair, out, *expressions, status=DATA_AT_FAULT)
    convert(masked_pair, out, *expressions, "--dtype", "u8", "--zarr-format", zarr_format, "--chunks", "1,4")
    assert_array_equal(load(out).wet, (V > 0).astype("f4").filled(nan), strict=True)
    assert_array_equal(load(out).known, (V > 0).filled(True).astype("u1"), strict=True)


def test_a_result_that_fills_its_type_needs_nodata(masked_pair, tmp_path):
    command = [masked_pair, tmp_path / "out.zarr", "--expr", "r=where(v>0, 255, 0)", "--dtype", "u8"]
    assert "--nodata" in fail(*command, status=DATA_AT_FAULT)
    convert(*command, "--nodata", "7")
    assert_array_equal(load(tmp_path / "out.zarr").r, np.ma.where(V > 0, 255.0, 0).filled(nan))


def test_numpy_and_undeclared_nan_give_plain_answers(tmp_path):
    zarr.create_array(tmp_path / "plain.zarr", data=np.array([nan, 1]))
    save(tmp_path / "marked.zarr", {"v": ("x", [nan, 1])})
    assert value(tmp_path / "plain.zarr", "a>0") == value(tmp_path / "marked.zarr", "v>0", "--numpy") == [False, True]


RANGES = [
    (np.int16([-5, 0, 50, 100, 101]), {"valid_range": np.int16([0, 100])}),
    (np.float32([0.05, 0.1, 7, 1e30]), {"valid_min": np.float32(0.1), "valid_max": np.float32(7)}),
    (np.int16([-5, 0, 50, 300]), {"valid_range": np.int16([0, 200]), "scale_factor": 0.5, "add_offset": 3.0}),
    (np.int8([5, -56, -3]), {"_Unsigned": "true", "valid_range": np.int8([0, -6])}),
    (np.float32([1, netCDF4.default_fillvals["f4"], 2]), {}),
    (np.int16([1, -32767, 2, -1]), {"missing_value": np.int16(-1)}),
    (np.int16([1, -32767, 2]), {"scale_factor": 0.5}),
    (np.int8([1, -127, 2]), {}),
]


@pytest.mark.parametrize(("stored", "attrs"), RANGES)
def test_ranges_and_default_fills_mask_as_in_netcdf4(tmp_path, stored, attrs):
    given = netcdf(tmp_path / "in.nc", stored, **attrs)
    expected = as_netcdf4_reads(given)
    assert_allclose(np.array(value(given, "v*1.0"), "f8"), expected, rtol=1e-6)
    (figures,) = convert("--stats", given)["arrays"]
    assert figures["missing"] == np.isnan(expected).sum()
    for number, flags in enumerate(["", "--codec keep", "--zarr-format 2", "--dtype f16", "--dtype f64", "--unpack"]):
        convert(given, tmp_path / f"{number}.zarr", *flags.split())
        assert_allclose(np.array(value(tmp_path / f"{number}.zarr", "v*1.0"), "f8"), expected, rtol=1e-3, err_msg=flags)
    assert_array_equal(read(tmp_path / "0.zarr/v"), stored)
    succeed("--compare", given, tmp_path / "0.zarr")


@pytest.mark.parametrize("flags", ["", "--codec keep", "--zarr-format 2", "--dtype i64", "--chunks 1"])
@pytest.mark.parametrize("last", [9, -32767])
def test_a_default_fill_is_declared_only_where_it_is_stored(tmp_path, flags, last):
    given = netcdf(tmp_path / "in.nc", np.int16([0, 0, 0, last]))
    convert(given, tmp_path / "out.zarr", *flags.split())
    got = load(tmp_path / "out.zarr").v
    assert_array_equal(got, as_netcdf4_reads(given))
    assert got.dtype.kind == ("i" if last == 9 else "f")


def test_a_computation_on_a_plain_integer_stops_at_the_default_fill(tmp_path):
    given = netcdf(tmp_path / "in.nc", np.int16([4, -32767]))
    for flags in [["-", "--expr", "v+1"], [tmp_path / "out.zarr", "--dtype", "u8", "--out-of-range", "clamp"]]:
        assert "--in-nodata -32767" in fail(given, *flags, status=DATA_AT_FAULT)
    assert value(given, "v[:1]+1") == [5]
    assert value(given, "v+1", "--raw") == [5, -32766]
    assert_array_equal(value(given, "v+1", "--in-nodata", "-32767"), [5, nan])


def test_a_cast_does_not_make_an_invalid_value_valid(tmp_path):
    given, out = netcdf(tmp_path / "in.nc", np.int16([4, 3000]), valid_max=np.int16(255)), tmp_path / "out.zarr"
    assert "--nodata" in fail(given, out, "--dtype", "u8", "--out-of-range", "clamp", status=DATA_AT_FAULT)
    convert(given, out, "--dtype", "u8", "--nodata", "0")
    assert_array_equal(load(out).v, [4, nan])


@pytest.fixture(params=["alpha", "mask", "colour"])
def picture(request, tmp_path):
    """A file with hidden pixels, and its colours as GDAL masks them."""
    rng = np.random.default_rng(0)
    colours, is_shown = rng.integers(0, 250, (3, 6, 8), "u1"), rng.random((6, 8)) < 0.6
    is_shown[:2, :2] = False
    if request.param == "alpha":
        geotiff(tmp_path / "in.tif", np.array([*colours, is_shown * 255], "u1"), photometric="rgb", alpha="yes")
    elif request.param == "colour":
        keyed = np.where(is_shown, colours, np.uint8([3, 0, 251])[:, None, None])
        with rasterio.open(geotiff(tmp_path / "in.tif", keyed, photometric="rgb"), "r+") as file:
            file.update_tags(NODATA_VALUES="3 0 251")
    else:
        geotiff(tmp_path / "in.tif", colours, is_shown, photometric="rgb")
    with rasterio.open(tmp_path / "in.tif") as file:
        return tmp_path / "in.tif", file.read([1, 2, 3], masked=True)


@pytest.mark.parametrize("choice", [["--sel", "band=2"], ["--sel", "band=[3,1]"], ["--select", "band=:2"]])
def test_what_is_hidden_stays_hidden_without_its_alpha_band(picture, tmp_path, choice):
    path, colours = picture
    expected = colours[{"band=2": 1, "band=[3,1]": [2, 0], "band=:2": slice(2)}[choice[1]]].astype("f8").filled(nan)
    convert(path, tmp_path / "out.zarr", *choice)
    assert_array_equal(value(path, "band_data", *choice), expected)
    assert_array_equal(value(tmp_path / "out.zarr", "band_data"), expected)
    alone = [f"{path}/band_data", tmp_path / "alone.zarr", *choice]
    assert "--nodata" in fail(*alone, status=DATA_AT_FAULT)
    convert(*alone, "--nodata", "255")
    assert_array_equal(value(tmp_path / "alone.zarr", "a"), expected)


def test_a_level_leaves_out_what_is_hidden(picture, tmp_path):
    path, colours = picture
    convert(path, tmp_path / "out.zarr", "--pyramid", 3)
    expected = colours.reshape(3, 3, 2, 4, 2).transpose(0, 1, 3, 2, 4).reshape(3, 3, 4, 4).mean(-1).round()
    assert_array_equal(value(tmp_path / "out.zarr/1", "band_data[:3]"), expected.filled(nan))


def test_each_variable_of_a_pyramid_gets_the_method_of_its_role(tmp_path):
    rng, dims = np.random.default_rng(1), ("j", "i")
    values = rng.integers(1, 90, (5, 6))
    lon = np.tile([178.0, 179, 179.5, -179.5, -179, -178], (5, 1))
    variables = {
        "t": (dims, values.astype("f4"), {"cell_measures": "area: area", "valid_max": 80}),
        "height": (dims, values.astype("i2"), {"units": "m"}),
        "cover": (dims, values.astype("u1")),
        "area": (dims, values * 1e9),
    }
    coords = {"lon": (dims, lon, {"units": "degrees_east"}), "lat": (dims, np.tile(np.arange(5.0), (6, 1)).T)}
    report = convert(save(tmp_path / "in.zarr", variables, coords=coords), tmp_path / "out.zarr", "--pyramid", 2)
    methods = {array["path"][2:]: array["method"] for array in report["arrays"] if "method" in array}
    assert methods == {"t": "mean", "height": "mean", "cover": "nearest", "area": "sum", "lon": "mean", "lat": "mean"}
    given, got = load(tmp_path / "in.zarr"), load(tmp_path / "out.zarr/1")
    blocks = {"j": 2, "i": 2, "boundary": "pad"}
    assert_allclose(got.area, given.area.coarsen(**blocks).sum())
    assert_allclose(got.t.where(got.t <= 80), given.t.where(given.t <= 80).coarsen(**blocks).mean(), rtol=1e-6)
    assert_array_equal(got.cover, values[::2, ::2])
    assert_allclose(got.lon[0] % 360, [178.5, 180, 181.5])
    assert_allclose(got.lat[:, 0], [0.5, 2.5, 4])


def test_a_palette_is_never_averaged(tmp_path):
    with rasterio.open(geotiff(tmp_path / "in.tif", np.uint8([[90, 10], [10, 0]]), nodata=0), "r+") as file:
        file.write_colormap(1, {10: (0, 99, 0), 90: (0, 0, 200)})
    for flags in [["--downsample", "mean"], ["--each", "where(a > 0, a, 10)"]]:
        convert(tmp_path / "in.tif", tmp_path / "out.zarr", "--pyramid", 2, "--overwrite", *flags)
        assert read(tmp_path / "out.zarr/1/band_data").item() == 10
    assert "color_table" not in node(tmp_path / "out.zarr/0/band_data").attrs


@pytest.mark.parametrize(
    "flags", ["", "--dtype f32", "--each a*0", "--each a>5 --dtype u8", "--chunks 1,2 --shards 2,2"]
)
@pytest.mark.parametrize("values", [np.int16([[0, 0], [7, -32768]]), np.uint8([[255, 255], [254, 0]])])
def test_gdal_hides_no_value_of_a_map_without_a_marker(tmp_path, values, flags):
    convert(geotiff(tmp_path / "in.tif", values), tmp_path / "out.zarr", *flags.split())
    got = load(tmp_path / "out.zarr").band_data.values
    assert float(gdal_nodata(gdal_arrays(tmp_path / "out.zarr")["band_data"])) not in got
    assert_array_equal(got, {"--each a*0": values * 0, "--each a>5 --dtype u8": values > 5}.get(flags, values))


@pytest.mark.parametrize("flags", ["--zarr-format 2", "--dtype f32", "--chunks 1,1"])
def test_the_fill_value_of_gdals_own_store_is_its_marker(tmp_path, flags):
    geotiff(tmp_path / "in.tif", np.int16([[-9999, 100], [0, 5]]), nodata=-9999)
    gdal("gdal_translate", "-of", "Zarr", "-co", "FORMAT=ZARR_V3", tmp_path / "in.tif", tmp_path / "in.zarr")
    for given, out in [("in.zarr", "group.zarr"), ("in.zarr/in", "array.zarr")]:
        convert(tmp_path / given, tmp_path / out, *flags.split())
        assert_array_equal(value(tmp_path / out, "a"), [[nan, 100], [0, 5]])


@pytest.mark.parametrize("change", [{"x": slice(2, None)}, {"y": slice(None, None, -1)}, {"x": slice(None, None, 2)}])
@pytest.mark.parametrize("stated", [None, "1 2 3 4 5"])
def test_coordinates_correct_a_stale_or_broken_transform(tmp_path, change, stated):
    data = rioxarray.open_rasterio(geotiff(tmp_path / "in.tif", np.ones((4, 6), "f4")))[0].isel(change)
    data.spatial_ref.attrs["GeoTransform"] = stated or data.spatial_ref.GeoTransform
    data.to_dataset(name="v").to_netcdf(tmp_path / "in.nc")
    width, height = float(data.x[1] - data.x[0]), float(data.y[1] - data.y[0])
    expected = [width, 0, float(data.x[0]) - width / 2, 0, height, float(data.y[0]) - height / 2]
    convert(tmp_path / "in.nc", tmp_path / "group.zarr", "--select", "x=0:")
    convert(tmp_path / "in.nc/v", tmp_path / "array.zarr")
    assert list(load(tmp_path / "group.zarr", decode_coords="all").v.rio.transform())[:6] == expected
    assert node(tmp_path / "array.zarr").attrs["spatial:transform"] == expected


@pytest.mark.parametrize(
    ("expression", "units"),
    [
        *[(text, "K") for text in ["v - mean(v)", "v - w", "diff(v)", "std(v)", "sum(v)", "abs(v - w)", "-v"]],
        *[(text, None) for text in ["v - 273.15", "v - p", "var(v)", "v * w", "sum(v > 0)", "sum(v, weights=p)"]],
    ],
)
def test_units_stay_where_they_are_true(tmp_path, expression, units):
    variables = {name: ("x", [1.0, 2], {"units": text}) for name, text in {"v": "K", "w": "K", "p": "Pa"}.items()}
    convert(save(tmp_path / "in.zarr", variables), tmp_path / "out.zarr", "--expr", f"r={expression}")
    assert load(tmp_path / "out.zarr").r.attrs.get("units") == units


@pytest.fixture
def model(tmp_path):
    """Temperatures on hybrid levels, with areas, a surface pressure and flags."""
    rng, sizes = np.random.default_rng(2), {"time": 4, "lev": 2, "lat": 4, "lon": 3}

    def variable(dims, **attrs):
        return dims, rng.random([sizes[dim] for dim in dims]) + 1, attrs

    variables = {
        "ta": variable(list(sizes), cell_measures="area: area"),
        "area": variable(["lat", "lon"], units="m2"),
        "ps": variable(["time", "lat", "lon"]),
        "b": variable(["lev"]),
        "quality": ("time", np.int8([0, 1, 1, 0]), {"flag_values": [0, 1], "flag_meanings": "good bad"}),
    }
    coords = {"time": xr.date_range("2020-01-30", periods=4), "lat": np.arange(4.0), "lon": np.arange(3.0)}
    coords["lev"] = ("lev", [0.9, 0.5], {"formula_terms": "b: b ps: ps"})
    return save(tmp_path / "in.zarr", variables, coords=coords)


@pytest.mark.parametrize(
    ("flags", "follow"),
    [
        (["--each", "a-273.15", "--dtype", "f16"], lambda data, merge: data),
        (["--dtype", "u8", "--pack", "auto"], lambda data, merge: data),
        (
            ["--each", "a[lev=1, time=1:3]"],
            lambda data, merge: data.isel(lev=1, time=slice(1, 3), missing_dims="ignore"),
        ),
        (["--each", "max(a, axis='lat', every=3)"], lambda data, merge: merge(data.coarsen(lat=3, boundary="pad"))),
        (["--each", "max(a, axis='lon')"], lambda data, merge: getattr(data, merge.name)("lon")),
        (["--each", "sum(a, every='month')"], lambda data, merge: data.resample(time="MS").mean()),
    ],
)
def test_areas_and_formula_terms_follow_the_grid_and_not_the_values(model, tmp_path, flags, follow):
    convert(model, tmp_path / "out.zarr", *flags)
    given, got = load(model), load(tmp_path / "out.zarr")
    changed = {dim for dim in given.dims if got.sizes.get(dim) != given.sizes[dim]}
    for name, statistic in {"area": "sum", "ps": "mean", "b": "mean"}.items():

        def merge(groups, statistic=statistic):
            return getattr(groups, statistic)()

        merge.name = statistic
        expected = follow(given[name], merge) if changed & set(given[name].dims) else given[name]
        assert_allclose(got[name], expected, rtol=1e-12, err_msg=name)
    assert (got.lev.formula_terms, got.ta.cell_measures) == ("b: b ps: ps", "area: area")


def test_a_measure_that_is_given_alone_is_data(model, tmp_path):
    convert(model / "area", tmp_path / "array.zarr", "--dtype", "f32")
    convert(model, tmp_path / "group.zarr", "--var", "area", "--each", "a/1e6", "--dtype", "f32")
    assert_array_equal(read(tmp_path / "array.zarr"), load(model).area.astype("f4"), strict=True)
    assert_array_equal(read(tmp_path / "group.zarr/area"), (load(model).area / 1e6).astype("f4"), strict=True)


def test_a_dropped_mask_leaves_its_marks(tmp_path):
    given = geotiff(tmp_path / "in.tif", np.uint8([[1, 2], [3, 4]]), np.array([[False, True], [True, True]]))
    assert "--nodata" in fail(given, tmp_path / "out.zarr", "--drop", "mask", status=DATA_AT_FAULT)
    for flags in [["--nodata", "0"], ["--dtype", "f32"], ["--each", "a*1"]]:
        convert(given, tmp_path / "out.zarr", "--drop", "mask", "--overwrite", *flags)
        assert "mask" not in load(tmp_path / "out.zarr")
        assert_array_equal(load(tmp_path / "out.zarr").band_data, [[nan, 2], [3, 4]])


@pytest.mark.parametrize("flags", ["", "--zarr-format 2"])
def test_in_nodata_and_the_default_fill_are_both_missing(tmp_path, flags):
    convert(
        netcdf(tmp_path / "in.nc", np.int16([3, -32767, 5])), tmp_path / "out.zarr", "--in-nodata", 3, *flags.split()
    )
    assert_array_equal(load(tmp_path / "out.zarr").v, [nan, nan, 5])


@pytest.mark.parametrize(
    ("opacity", "nodata", "flags", "expected"),
    [
        (1, None, "--pyramid 2", 9),
        (255, 255, "--pyramid 2", 9),
        (255, None, "--pyramid 2 --downsample min", 9),
        (255, 0, "--dtype i16 --nodata -1", [[nan, nan], [nan, 9]]),
        (255, None, "--nodata 0 --out-of-range clamp", [[nan, nan], [nan, 9]]),
    ],
)
def test_an_alpha_band_keeps_hiding_just_what_it_hid(tmp_path, opacity, nodata, flags, expected):
    bands = np.uint8([[[5, 6], [7, 9]]] * 3 + [[[0, 0], [0, opacity]]])
    given = geotiff(tmp_path / "in.tif", bands, photometric="rgb", alpha="yes", nodata=nodata)
    convert(given, tmp_path / "out.zarr", *flags.split())
    assert_array_equal(value(tmp_path / "out.zarr" / ("1" if "pyramid" in flags else ""), "band_data[0]"), expected)


def test_a_map_is_known_by_its_longitudes_and_its_areas_get_room(tmp_path):
    dims, area = ("yt", "xt"), {"valid_range": [0, 30000]}
    variables = {"cover": (dims, np.uint8([[10, 10], [10, 90]]), {"cell_measures": "area: area"})}
    variables["area"] = (dims, np.full((2, 2), 20000, "i2"), area)
    coords = {"yt": ("yt", [0.0, 1], {"units": "degrees_north"}), "xt": ("xt", [0.0, 1], {"units": "degrees_east"})}
    convert(save(tmp_path / "in.zarr", variables, coords=coords), tmp_path / "out.zarr", "--pyramid", 2)
    assert (value(tmp_path / "out.zarr/1", "cover"), value(tmp_path / "out.zarr/1", "area")) == ([[10]], [[80000]])


def test_a_single_array_keeps_the_labels_that_line_it_up(tmp_path):
    coords = {"band": ["red", "nir"], "lat": [-60.0, 0, 10], "lon": [0.0, 1]}
    data = xr.Dataset({"v": (list(coords), np.arange(12.0).reshape(2, 3, 2))}, coords)
    data.to_netcdf(tmp_path / "a.nc")
    data.isel(band=[1, 0], lat=[2, 1, 0]).to_netcdf(tmp_path / "b.nc")
    convert(tmp_path / "b.nc", tmp_path / "b.zarr", "--expr", "v*1")
    assert json.loads(succeed(tmp_path / "a.nc", tmp_path / "b.zarr", "-", "--expr", "max(abs(a-b))")) == 0


def test_one_stored_time_meets_its_own_month(tmp_path):
    data = xr.Dataset({"v": ("time", np.arange(90.0))}, {"time": xr.date_range("2020-01-01", periods=90)})
    data.groupby("time.month").mean().to_netcdf(tmp_path / "normal.nc")
    data.isel(time=40).expand_dims(x=2).to_netcdf(tmp_path / "one.nc")
    assert value(tmp_path / "one.nc", "v - n", "-i", f"n={tmp_path}/normal.nc") == [40 - 45] * 2


def test_equal_stamps_of_other_periods_do_not_meet(tmp_path):
    for name, bounds in {"a": [[0, 31], [31, 59]], "b": [[31, 59], [59, 90]]}.items():
        time = ("time", [31, 59], {"units": "days since 2001-01-01", "bounds": "edges"})
        save(tmp_path / name, {"v": ("time", [1.0, 2]), "edges": (("time", "nv"), bounds)}, coords={"time": time})
    command = [tmp_path / "a", tmp_path / "b", "-", "--expr", "a-b"]
    assert "bounds" in fail(*command, status=DATA_AT_FAULT)
    assert json.loads(succeed(*command, "--drop", "edges")) == [0, 0]
