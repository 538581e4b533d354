"""Operands, joined inputs, and a store and its addition meet only where they are known to line up."""

import itertools

import numpy as np
import pyproj
import pytest
import rasterio
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read, write

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
GRID = np.arange(24.0).reshape(4, 6)
CHANNELS = {"DAPI": 200, "GFP": 1800, "RFP": 60}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def value(*args):
    return np.array(convert(*args[:-1], "-", "--expr", args[-1])["result"], float)


def refused(*args):
    return fail(*args, status=DATA_AT_FAULT)


def opened(path):
    return xr.open_zarr(path, consolidated=False).load()


def saved(name, data):
    data.to_netcdf(name)
    return name


def world(start="2020-01-01", days=2):
    values = np.random.default_rng(int(start[-2:])).random((days, 4, 6))
    coords = {
        "time": xr.date_range(start, periods=days),
        "latitude": ("latitude", [30.0, 10, -10, -30], NORTH),
        "longitude": ("longitude", np.arange(0.0, 360, 60), EAST),
    }
    return xr.Dataset({"t": (("time", "latitude", "longitude"), values)}, coords)


def centred(data):
    """The dataset with longitudes from -180."""
    turned = ((data.longitude + 180) % 360 - 180).assign_attrs(EAST)
    return data.assign_coords(longitude=turned).sortby("longitude")


DISGUISES = {
    "names": lambda data: data.rename(latitude="lat", longitude="lon", time="valid_time"),
    "y and x": lambda data: data.rename(latitude="y", longitude="x"),
    "reversed": lambda data: data.isel(latitude=slice(None, None, -1)),
    "centred": centred,
    "noise": lambda data: data.assign_coords(latitude=(data.latitude + 0.01).assign_attrs(NORTH)),
    "all": lambda data: centred(data).sortby("latitude").rename(latitude="j", longitude="i").transpose("i", "j", ...),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_axes_of_one_kind_line_up_as_operands(disguise):
    one, other = world(), world().map(np.square)
    inputs = saved("one.nc", one), "-i", "b=" + saved("other.nc", DISGUISES[disguise](other))
    for n, text in enumerate(["t-b", "-b+t", "where(b>-1, -b, t)+t"]):
        convert(*inputs, f"{n}.zarr", "--expr", "r=" + text)
        got = opened(f"{n}.zarr").r
        xr.testing.assert_allclose(got.transpose(*one.t.dims), one.t - other.t)
    convert(*inputs, "each.zarr", "--each", "-b+a")
    xr.testing.assert_allclose(opened("each.zarr").t.transpose(*one.t.dims), one.t - other.t)


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize(
    ("flags", "taken"),
    [
        (["--select", "latitude=0"], {"latitude": 0}),
        (["--select", "latitude=1:,longitude=:2"], {"latitude": slice(1, None), "longitude": slice(2)}),
        (["--select", "1,:2,4"], {"time": 1, "latitude": slice(2), "longitude": 4}),
        (["--sel", "latitude=30..0,longitude=100..250"], {"latitude": slice(2), "longitude": slice(2, 5)}),
    ],
)
def test_a_selection_takes_the_same_places_of_every_operand(disguise, flags, taken):
    one, other = world(), world().map(np.square)
    inputs = saved("one.nc", one), "-i", "b=" + saved("other.nc", DISGUISES[disguise](other))
    assert_allclose(value(*inputs, *flags, "t-b"), (one.t - other.t).isel(taken))


@pytest.mark.parametrize("disguise", DISGUISES)
def test_axes_of_one_kind_line_up_in_joins_and_appends(disguise):
    one, other = world(), world("2020-01-03")
    saved("one.nc", one), saved("other.nc", DISGUISES[disguise](other))
    convert("one.nc", "other.nc", "joined.zarr", "--concat", "time")
    for name in ("one.nc", "other.nc"):
        convert(name, "grown.zarr", "--append", "time")
    for store in ("joined.zarr", "grown.zarr"):
        xr.testing.assert_equal(opened(store), xr.concat([one, other], "time"))


def test_an_input_that_is_opened_again_keeps_its_new_order():
    days = world(days=140)
    for n in range(140):
        day = days.isel(time=[n])
        (centred(day) if n % 3 else day).to_netcdf(f"{n}.nc", engine="scipy")
    convert("*.nc", "out.zarr", "--concat", "time")
    xr.testing.assert_equal(opened("out.zarr"), days)


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_mask_groups_by_place(disguise):
    data, zones = world(), (world("2020-01-09").t[0] * 3).astype("i4")
    mask = DISGUISES[disguise](zones.expand_dims("time").to_dataset()).squeeze(drop=True)
    inputs = saved("in.nc", data.transpose(..., "time")), "-i", "m=" + saved("mask.nc", mask)
    groups = data.t.groupby(zones.drop_vars("time").rename("m"))
    assert_allclose(value(*inputs, "mean(t, by=m)"), groups.mean().transpose("m", "time"))
    assert_allclose(value(*inputs, "t - mean(t, by=m)"), (groups - groups.mean()).transpose(..., "time"))


def test_other_places_are_refused():
    one = saved("one.nc", world())
    moved = world().assign_coords(latitude=("latitude", [30.1, 10.1, -9.9, -29.9], NORTH)).rename(latitude="lat")
    assert "--like" in refused(one, saved("moved.nc", moved), "-", "--expr", "a-b")
    assert "--like" in refused(one, "moved.nc", "-", "--expr", "mean(a, every=2) - mean(b, every=2)")
    assert "--like" in refused(one, "moved.nc", "out.zarr", "--concat", "member")
    fewer = saved("fewer.nc", moved.isel(lat=slice(3)))
    assert "--like" in fail(one, fewer, "-", "--expr", "a-b", status=COMMAND_AT_FAULT)


def profile(name, dim, values, **attrs):
    return saved(name, xr.Dataset({"v": (dim, np.arange(3.0))}, {dim: (dim, values, attrs)}))


def test_vertical_axes_meet_by_what_they_measure():
    hectopascals = profile("hpa.nc", "level", [1000, 850, 500], units="millibars")
    pascals = profile("pa.nc", "plev", [50000.0, 85000, 100000], units="Pa")
    assert value(hectopascals, pascals, "a-b").tolist() == [-2, 0, 2]
    depth, height = (profile(f"{dim}.nc", dim, [1.0, 2, 3], units="m") for dim in ("depth", "height"))
    refused(depth, height, "-", "--expr", "a-b")
    refused(depth, profile("km.nc", "depth", [1.0, 2, 3], units="km"), "-", "--expr", "a-b")
    assert value(profile("u.nc", "depthu", [1.0, 2, 3], units="m"), depth, "a-b").tolist() == [0, 0, 0]


def test_compare_agrees():
    one, other = world(), DISGUISES["noise"](world())
    one.t.attrs["units"], other.t.attrs["units"] = "m s**-1", "m/s"
    assert convert("--compare", saved("one.nc", one), saved("other.nc", other))["equal"]
    refused("--compare", "one.nc", saved("far.nc", DISGUISES["noise"](DISGUISES["noise"](DISGUISES["noise"](one)))))


def swath(name, shift=0.0, day=0, size=(4, 6), names=("lat", "lon")):
    rows, columns = np.indices(size) / 100
    lat, lon = rows + columns / 50, 170 + columns
    lat[-1, -1] += shift
    coords = {names[0]: (("j", "i"), lat, NORTH), names[1]: (("j", "i"), lon, EAST), "time": [day]}
    return saved(name, xr.Dataset({"v": (("time", "j", "i"), np.ones((1, *size), "u1"))}, coords))


@pytest.mark.parametrize("size", [(4, 6), (601, 500)])
def test_two_dimensional_coordinates_are_compared(size):
    one = swath("one.nc", size=size)
    assert value(one, swath("near.nc", 1e-6, size=size, names=("nav_lat", "nav_lon")), "max(a-b)") == 0
    assert "--like" in refused(one, swath("far.nc", 1e-3, size=size), "-", "--expr", "max(a-b)")
    assert value(one, "far.nc", "max(a[:, :-1]-b[:, :-1])") == 0
    convert(one, swath("near.nc", 1e-6, 1, size), "near.zarr", "--concat", "time")
    refused(one, swath("far.nc", 1e-3, 1, size), "far.zarr", "--concat", "time")
    refused("far.nc", "near.zarr", "--append", "time")


def geotiff(name, values=GRID, place=(10, 0, 500000, 0, -10, 4000000), crs="EPSG:32633", bands=None):
    values = np.array(values, ndmin=3)
    options = {"transform": rasterio.Affine(*place), "crs": crs, "dtype": values.dtype}
    with rasterio.open(name, "w", "GTiff", *values.shape[::-1], **options) as file:
        file.write(values)
        file.descriptions = bands or file.descriptions
    return name


def test_a_transform_meets_coordinates():
    def placed(name, *transform):
        attributes = {"spatial:transform": transform, "proj:code": "EPSG:32633"}
        return write(name, GRID, dims=["y", "x"], attributes=attributes)

    assert not value(geotiff("a.tif"), placed("same", 10, 0, 500000, 0, -10, 4000000), "a-b").any()
    assert_array_equal(value("a.tif", placed("up", 10, 0, 500000, 0, 10, 3999960), "a-b"), GRID - GRID[::-1])
    assert "--like" in refused("a.tif", placed("off", 10, 0, 500000.05, 0, -10, 4000000), "-", "--expr", "a-b")
    turned = [geotiff(f"{n}.tif", place=(10, n, 500000, n, -10, 4000000)) for n in (1, 2)]
    assert not value(turned[0], geotiff("again.tif", place=(10, 1, 500000, 1, -10, 4000000)), "a-b").any()
    for pair in (turned, ["a.tif", turned[0]]):
        refused(*pair, "-", "--expr", "a-b")
        refused(*pair, "out.zarr", "--concat", "time", "--allow-gaps")


def test_a_crs_on_one_side():
    placed, bare = geotiff("placed.tif"), geotiff("bare.tif", crs=None)
    np.save("mask.npy", GRID)
    assert not value(placed, "mask.npy", "a-b").any()
    for order in ([placed, bare], [bare, placed]):
        assert "--crs" in refused(*order, "-", "--expr", "a-b")
        assert "--crs" in refused(*order, "out.zarr", "--concat", "time")
    assert not value(placed, bare, "--crs", "EPSG:32633", "a-b").any()
    mask = geotiff("world.tif", place=(60, 0, -210, 0, -20, 40), crs="EPSG:4326")
    assert_allclose(value(saved("in.nc", world()), mask, "a*b"), world().t * np.roll(GRID, 3, axis=1))


def test_variables_of_a_pattern_share_one_crs():
    geotiff("s_nir.tif"), geotiff("s_red.tif", crs="EPSG:32634")
    assert "CRS" in refused("s_{var}.tif", "out.zarr")


def test_crss_without_codes_are_told_apart():
    def rotated(latitude):
        pole = {"grid_north_pole_latitude": latitude, "grid_north_pole_longitude": -162.0}
        return {"grid_mapping_name": "rotated_latitude_longitude"} | pole

    def spellings(text):
        crs = pyproj.CRS(text)
        return [{"crs_wkt": crs.to_wkt()}, {"crs_wkt": crs.to_wkt("WKT1_ESRI")}]

    rows = [[rotated(at), {"crs_wkt": pyproj.CRS.from_cf(rotated(at)).to_wkt()}] for at in (39.25, 43.0)]
    rows += map(spellings, ["ESRI:54009", "ESRI:54030", "+proj=tmerc +k=0.9", "+proj=tmerc +k=0.99"])
    rows += map(spellings, ["EPSG:4230", "EPSG:4265", "EPSG:6933", "EPSG:2056"])
    stores = [(n, write(f"{n}-{m}", GRID, attributes=row[m])) for n, row in enumerate(rows) for m in (0, 1)]
    for (row, one), (other_row, other) in itertools.pairwise(stores):
        if row == other_row:
            assert not value(one, other, "a-b").any()
        else:
            assert "CRS" in refused(one, other, "-", "--expr", "a-b")


def image(name, channels, size=0.5, named=True):
    values = np.array(list(channels.values()), "u2")[:, None, None] * np.ones((4, 4), "u2")
    metadata = {"axes": "CYX"} | ({"PhysicalSizeX": size, "PhysicalSizeY": size} if size else {})
    metadata |= {"Channel": {"Name": list(channels)}} if named else {}
    tifffile.imwrite(name, values, photometric="minisblack", metadata=metadata)
    return name


def test_channels_meet_by_name():
    image("in.ome.tif", CHANNELS)
    flat = ["-i", "flat=" + image("flat.ome.tif", {"RFP": 3, "Cy5": 7, "DAPI": 2, "GFP": 1})]
    convert("in.ome.tif", "out.zarr", *flat, "--each", "1/flat*a")
    assert read("out.zarr/0")[:, 0, 0].tolist() == [100, 1800, 20]
    assert value("in.ome.tif", *flat, "--select", "c=0", "a/flat")[0, 0] == 100
    convert("flat.ome.tif", "plain.zarr", "--expr", "flat=a")
    assert value("in.ome.tif", "plain.zarr", "a/b")[:, 0, 0].tolist() == [100, 1800, 20]
    other = image("other.ome.tif", {"DAPI": 1, "GFP": 1, "Cy5": 1})
    assert "Cy5" in refused("in.ome.tif", other, "-", "--expr", "a/b")
    assert value("in.ome.tif", image("bare.ome.tif", CHANNELS, None, named=False), "max(a/b)") == 1


def test_channels_and_bands_join_by_name():
    image("t0.ome.tif", CHANNELS), image("t1.ome.tif", {"GFP": 2, "RFP": 3, "DAPI": 1})
    assert value("t{t}.ome.tif", "a")[:, :, 0, 0].tolist() == [[200, 1800, 60], [1, 2, 3]]
    image("t2.ome.tif", {"GFP": 2, "Cy5": 3, "DAPI": 1})
    assert "channel names" in refused("t{t}.ome.tif", "out.zarr")
    geotiff("a.tif", [GRID, -GRID], bands=("red", "nir")), geotiff("b.tif", [-GRID, GRID], bands=("nir", "red"))
    assert not value("a.tif", "b.tif", "a-b").any()
    convert("a.tif", "b.tif", "out.zarr", "--concat", "scene")
    assert_array_equal(opened("out.zarr").band_data.sel(band="red"), [GRID, GRID])


def test_appended_channels_go_to_their_names():
    def movie(name, channels):
        values = np.array(list(channels.values()), "u2")[:, None, None] * np.ones((2, 1, 4, 4), "u2")
        metadata = {"axes": "TCYX", "Channel": {"Name": list(channels)}}
        tifffile.imwrite(name, values, photometric="minisblack", metadata=metadata)
        return name

    convert(movie("a.ome.tif", {"A": 1, "B": 2}), "out.zarr", "--append", "t")
    convert(movie("b.ome.tif", {"B": 4, "A": 3}), "out.zarr", "--append", "t")
    assert read("out.zarr/0")[:, :, 0, 0].tolist() == [[1, 2], [1, 2], [3, 4], [3, 4]]
    refused(movie("c.ome.tif", {"B": 4, "C": 3}), "out.zarr", "--append", "t")


def test_images_need_the_same_pixels():
    one, finer = image("t0.ome.tif", CHANNELS), image("t1.ome.tif", CHANNELS, 0.25)
    assert "pixel sizes" in refused(one, finer, "-", "--expr", "a-b")
    assert "pixel sizes" in refused("t{t}.ome.tif", "out.zarr")
    image("t1.ome.tif", CHANNELS, None)
    assert "pixel sizes" in refused("t{t}.ome.tif", "out.zarr")


def counted(name, len, **attrs):
    return {name: (name, np.arange(len), attrs)}


SGRID = {"cf_role": "grid_topology", "face_dimensions": "MMAX: MMAXZ (padding: low) NMAX: NMAXZ (padding: low)"}
STAGGERED = {
    "WRF": (("south_north", "west_east_stag"), ("south_north_stag", "west_east"), {}),
    "ROMS": (("eta_u", "xi_u"), ("eta_rho", "xi_rho"), {}),
    "MITgcm": (("YC", "XG"), ("YC", "XC"), {"XC": ("XC", np.arange(6) + 0.5, EAST), "XG": ("XG", range(6), EAST)}),
    "NEMO": (("y", "depthu"), ("y", "deptht"), {}),
    "COMODO": (("j", "p"), ("j", "q"), counted("p", 6, axis="X") | counted("q", 6, axis="X", c_grid_axis_shift=-0.5)),
    "xmitgcm": (("j", "i"), ("j", "i_g"), counted("i", 6) | counted("i_g", 6)),
    "SGRID": (("NMAX", "MMAX"), ("NMAX", "MMAXZ"), {}),
    "levels": (("y", "lev"), ("y", "soil_layers"), {}),
}


@pytest.mark.parametrize("model", STAGGERED)
def test_staggered_dimensions_do_not_multiply_out(model):
    u, v, coords = STAGGERED[model]
    variables = {"u": (u, GRID, {"grid": "grid"}), "v": (v, GRID, {"grid": "grid"}), "grid": ((), 0, SGRID)}
    saved("in.nc", xr.Dataset(variables, coords))
    status = DATA_AT_FAULT if model == "MITgcm" else COMMAND_AT_FAULT
    for flags in (["--expr", "r=hypot(u, v)"], ["--each", "a*v"]):
        fail("in.nc", "out.zarr", *flags, status=status)


def test_winds_that_are_averaged_to_the_centres_meet():
    u, v = GRID[:3], GRID[:, :5]
    winds = {"u": (("south_north", "west_east_stag"), u), "v": (("south_north_stag", "west_east"), v)}
    text = "s=hypot(u[:, 1:] + u[:, :-1], v[1:] + v[:-1]) / 2"
    convert(saved("in.nc", xr.Dataset(winds)), "out.zarr", "--expr", text)
    got = opened("out.zarr").s
    assert got.dims == ("south_north", "west_east")
    assert_allclose(got, np.hypot(u[:, 1:] + u[:, :-1], v[1:] + v[:-1]) / 2)


def test_other_dimensions_still_broadcast():
    members = saved("members.nc", xr.Dataset({"w": ("member", [1.0, 2])}))
    assert value(saved("in.nc", world()), members, "a*b").shape == (2, 4, 6, 2)
    mask = saved("mask.nc", xr.Dataset({"m": (("dim_0", "dim_1"), GRID)}))
    fail("in.nc", mask, "-", "--expr", "a*b", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
@pytest.mark.parametrize("part", ["month", "season", "dayofyear", "hour"])
def test_a_stored_climatology_goes_back_to_each_time(part, calendar):
    times = xr.date_range("2019-11-20", periods=300, freq="41h", calendar=calendar, use_cftime=True)
    rng = np.random.default_rng(0)
    data = xr.Dataset({"v": (("time", "site"), rng.random((300, 2)))}, {"time": times})
    groups = data.v.groupby(f"time.{part}")
    normal = groups.mean()
    shuffled = normal.isel({part: rng.permutation(normal.sizes[part])})
    inputs = saved("in.nc", data), "-i", "normal=" + saved("normal.nc", shuffled)
    assert_allclose(value(*inputs, "v - normal"), groups - normal)
    assert_allclose(value(*inputs, "--select", "time=70", "v - normal"), (groups - normal)[70])
    assert_allclose(value(*inputs, f"mean(v, by='{part}') - normal"), 0, atol=1e-12)
    saved("normal.nc", shuffled[1:])
    is_lacking = (data[f"time.{part}"] == shuffled[part][0]).values
    assert_allclose(value(*inputs, "v - normal"), np.where(is_lacking[:, None], np.nan, groups - normal))


@pytest.mark.parametrize("labels", [range(12), [1] * 12, None])
def test_a_climatology_needs_labels_that_name_its_groups(labels):
    coords = {"month": list(labels)} if labels else {}
    normal = xr.Dataset({"n": ("month", np.zeros(12 if labels else 11))}, coords)
    assert "month" in refused(saved("in.nc", world()), saved("normal.nc", normal), "-", "--expr", "a-b")


def series(name, day, **attrs):
    return saved(name, xr.Dataset({"v": ("time", np.array([0, 1], "i1"), attrs)}, {"time": [day, day + 1]}))


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ({"units": "m s**-1"}, {"units": "m/s"}, True),
        ({"units": "degC"}, {"units": "Celsius"}, True),
        ({"units": "1"}, {}, True),
        ({"units": "mm"}, {"units": "m"}, False),
        ({"units": "K"}, {}, False),
        ({}, {"units": "K"}, False),
        ({"flag_values": [0, 1], "flag_meanings": "a b"}, {"flag_values": [1, 0], "flag_meanings": "b a"}, True),
        ({"flag_values": [0, 1], "flag_meanings": "a b"}, {"flag_values": [0, 1], "flag_meanings": "b a"}, False),
        ({"flag_values": [1, 2], "flag_meanings": "a b"}, {"flag_masks": [1, 2], "flag_meanings": "a b"}, False),
        ({"flag_values": [0, 1], "flag_meanings": "a b"}, {}, False),
    ],
)
def test_units_and_flags_in_joins_and_appends(one, other, is_same):
    convert(series("one.nc", 0, **one), "grown.zarr")
    series("other.nc", 2, **other)
    for job in (["one.nc", "other.nc", "joined.zarr", "--concat"], ["other.nc", "grown.zarr", "--append"]):
        if is_same:
            convert(*job, "time")
            assert opened(job[-2]).v.attrs == one
        else:
            refused(*job, "time")


def test_codes_with_other_meanings_are_not_compared():
    one = series("one.nc", 0, flag_values=[0, 1], flag_meanings="clear cloud")
    other = series("other.nc", 0, flag_values=[0, 1], flag_meanings="cloud clear")
    one, other = f"{one}/v", f"{other}/v"
    for text in ("a==b", "where(a>0, a, b)", "maximum(a, b)", "a|b"):
        assert "flag_meanings" in refused(one, other, "-", "--expr", text)
    assert value(one, other, "where(a, b, 7) + (a==0)*(b==1)").tolist() == [7, 1]


def test_a_position_counts_where_both_images_state_one():
    def tile(name, x=None):
        planes = {} if x is None else {"Plane": {"PositionX": [x], "PositionXUnit": ["µm"]}}
        sizes = {"axes": "YX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        tifffile.imwrite(name, GRID.astype("u2"), metadata=sizes | planes)
        return name

    first, second, flat = tile("p0.ome.tif", 0.0), tile("p1.ome.tif", 100.0), tile("flat.ome.tif")
    assert "positions" in refused(first, second, "-", "--expr", "a-b")
    assert "--mosaic" in refused("p{t}.ome.tif", "out.zarr")
    assert not value(second, flat, "a-b").any()
    assert not value(second, flat, "--select", "x=2", "a-b").any()
    convert(first, "plain.zarr", "--expr", "flat=a")
    assert not value(second, "plain.zarr", "a-b").any()


def test_rows_of_characters_are_names():
    data = xr.Dataset({"v": ("band", [1.0, 2])}, {"band": ["red", "nir"]})
    data.to_netcdf("a.nc", engine="scipy"), data.isel(band=[1, 0]).to_netcdf("b.nc", engine="scipy")
    assert not value("a.nc", "b.nc", "a-b").any()
    convert("a.nc", "b.nc", "out.zarr", "--concat", "scene")
    assert read("out.zarr/v").tolist() == [[1, 2], [1, 2]]


def test_an_array_is_appended_to_in_its_own_order():
    one, other = world(), world("2020-01-03")
    saved("one.nc", one), saved("other.nc", DISGUISES["all"](other))
    for name in ("one.nc/t", "other.nc/t"):
        convert(name, "out.zarr", "--append", "time", "--crs", "EPSG:4326")
    assert_array_equal(read("out.zarr"), xr.concat([one, other], "time").t)


def test_large_coordinates_are_compared_within_the_budget():
    plane = np.broadcast_to(np.arange(2500) / 100, (2500, 2500))
    for day in range(2):
        coords = {"time": [day], "lat": (("j", "i"), plane.T, NORTH), "lon": (("j", "i"), plane, EAST)}
        data = xr.Dataset({"v": (("time", "j", "i"), np.ones((1, 2500, 2500), "u1"))}, coords)
        data.to_zarr(
            f"{day}.zarr", consolidated=False, encoding={name: {"chunks": (500, 500)} for name in ("lat", "lon")}
        )
    convert("0.zarr", "1.zarr", "out.zarr", "--concat", "time", "--max-memory", "96MiB")
    convert("1.zarr", "0.zarr", "--append", "time", "--max-memory", "96MiB")
