"""Where values lie: CRSs, transforms, pyramids, times, geometries and meshes."""

import cftime
import numpy as np
import pyproj
import pytest
import rioxarray  # noqa: F401  (adds .rio)
import xarray as xr
import zarr
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal

from stores import IMAGE, load, node, save
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read, run, write

GRID = np.arange(48, dtype="f4").reshape(6, 8)
TRANSFORM = [10, 0, 100, 0, -10, 500]
SPELLINGS = {
    "wkt1": lambda crs: {"crs_wkt": crs.to_wkt("WKT1_GDAL")},
    "wkt2": lambda crs: {"proj:wkt2": crs.to_wkt()},
    "esri": lambda crs: {"esri_pe_string": crs.to_wkt("WKT1_ESRI")},
    "code": lambda crs: {"proj:code": f"EPSG:{crs.to_epsg()}"},
    "url": lambda crs: {"_CRS": {"url": f"http://www.opengis.net/def/crs/EPSG/0/{crs.to_epsg()}"}},
    "proj": lambda crs: {"proj4": crs.to_proj4()},
    "cf": lambda crs: {key: value for key, value in crs.to_cf().items() if key != "crs_wkt"},
}
CODES = [4326, 32633, 32634, 32733, 3035, 3413, 3031, 5070, 2154, 2263, 27700]


@pytest.mark.filterwarnings("ignore:You will likely lose")
def test_spellings_of_one_crs_combine_and_other_crss_do_not(tmp_path):
    for code in CODES:
        for name, spell in SPELLINGS.items():
            write(tmp_path / f"{code}-{name}", GRID, attributes=spell(pyproj.CRS.from_epsg(code)))
    rng = np.random.default_rng(1)
    for code in CODES:
        inputs = [tmp_path / f"{code}-{name}" for name in SPELLINGS]
        for first in range(len(inputs)):
            convert(*inputs[first:], *inputs[:first], "-", "--expr", "max(a+b+c+d+e+f+g)")
        for other in set(CODES) - {code}:
            one, two = rng.choice(list(SPELLINGS), 2)
            pair = [tmp_path / f"{code}-{one}", tmp_path / f"{other}-{two}"]
            assert "CRS" in fail(*pair, "-", "--expr", "a-b", status=DATA_AT_FAULT)
    assert convert(inputs[0], tmp_path / "4326-code", "-", "--expr", "mean(a)-mean(b)")["result"] == 0


def test_grids_without_coordinates_are_compared_by_their_transforms(tmp_path):
    west = write(tmp_path / "west", GRID, attributes={"spatial:transform": TRANSFORM})
    east = write(tmp_path / "east", GRID, attributes={"GeoTransform": "120 10 0 500 0 -10"})
    assert "not on one grid" in fail(west, east, "-", "--expr", "a-b", status=DATA_AT_FAULT)
    assert convert(west, east, "-", "--expr", "a[:, 2:]-b[:, :-2]")["result"] == (GRID[:, 2:] - GRID[:, :-2]).tolist()


def band(path, crs, **coords):
    data = xr.Dataset({"v": (("y", "x"), GRID)}, {"y": np.arange(6.0)[::-1], "x": np.arange(8.0)} | coords)
    (data.rio.write_crs(crs) if crs else data).to_zarr(path, consolidated=False)
    return path


def test_results_in_two_crss_share_no_group(tmp_path):
    west, east = band(tmp_path / "west", 32633), band(tmp_path / "east", 32634)
    fail(west, east, tmp_path / "out", "--expr", "p=a", "--expr", "q=b", status=COMMAND_AT_FAULT)
    assert "CRS" in fail(east / "v", west / "w", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("order", [1, -1])
def test_a_result_takes_the_crs_of_the_operand_that_has_one(order, tmp_path):
    inputs = [band(tmp_path / "plain", None, time=1), band(tmp_path / "placed", 32633, time=2)]
    convert(*inputs[::order], tmp_path / "out", "--expr", "r=a*b")
    got = load(tmp_path / "out", decode_coords="all")
    assert got.r.rio.crs.to_epsg() == 32633 and "time" not in got.coords


@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"])
def test_times_are_compared_as_instants(calendar, tmp_path):
    dates = cftime.num2date(np.arange(0, 400_000, 997), "days since 1200-01-01", calendar)

    def store(name, units, dtype, shift=0):
        numbers = (cftime.date2num(dates, units, calendar) + shift).astype(dtype)
        time = ("time", numbers, {"units": units, "calendar": calendar})
        return save(tmp_path / name, {"t": ("time", np.ones(len(dates)))}, coords={"time": time})

    first = store("first", "days since 1850-01-01", "f4")
    spellings = [
        "hours since 1-1-1 0:0:0.0",
        "seconds since 1970-01-01T00:00:00Z",
        "minutes since 2000-02-28 06:00 +02:00",
    ]
    for n, units in enumerate(spellings):
        assert convert(first, store(f"same{n}", units, "i8"), "-", "--expr", "max(a-b)")["result"] == 0
        fail(first, store(f"later{n}", units, "i8", 86_400 * 2), "-", "--expr", "max(a-b)", status=DATA_AT_FAULT)


def test_equal_numbers_in_two_calendars_are_other_times(tmp_path):
    def store(calendar):
        time = ("time", [0, 59, 60], {"units": "days since 2000-01-01", "calendar": calendar})
        return save(tmp_path / calendar, {"t": ("time", [1.0, 2, 3])}, coords={"time": time})

    fail(store("noleap"), store("360_day"), "-", "--expr", "a-b", status=DATA_AT_FAULT)


@pytest.mark.parametrize("registration", ["pixel", "node"])
@pytest.mark.parametrize("on_group", [False, True])
def test_each_selected_pixel_keeps_its_place(registration, on_group, tmp_path):
    keys = {"spatial:transform": TRANSFORM, "spatial:dimensions": ["row", "col"], "spatial:shape": [6, 8]}
    keys |= {"spatial:registration": registration, "spatial:bbox": [0, 0, 0, 0]}
    zarr.create_group(tmp_path / "in", attributes=keys if on_group else {})
    write(tmp_path / "in/v", GRID.T, dims=("col", "row"), attributes={} if on_group else keys)
    convert(tmp_path / "in", tmp_path / "out", "--select", "row=1::2,col=7:1:-3")
    got = node(tmp_path / ("out" if on_group else "out/v")).attrs
    half = 0.5 if registration == "pixel" else 0
    old, new = Affine(*TRANSFORM), Affine(*got["spatial:transform"])
    assert [new @ (half, half), new @ (1 + half, 2 + half)] == [old @ (7 + half, 1 + half), old @ (4 + half, 5 + half)]
    (east, north), (west, south) = new @ (0, 0), new @ (1 + 2 * half, 2 + 2 * half)
    assert (got["spatial:shape"], got["spatial:bbox"]) == ([3, 2], [west, south, east, north])


@pytest.mark.parametrize("asset", ["{}", "{}/v"])
def test_a_selection_in_a_map_pyramid_is_in_level_zero(asset, tmp_path):
    layout = [
        {"asset": asset.format(name), "spatial:shape": [24 // factor] * 2}
        | {"spatial:transform": [10 * factor, 0, 100, 0, -10 * factor, 500]}
        for name, factor in [("full", 1), ("coarse", 3)]
    ]
    keys = {"multiscales": {"layout": layout}, "spatial:dimensions": ["y", "x"], "spatial:bbox": [100, 260, 340, 500]}
    zarr.create_group(tmp_path / "in", attributes=keys | {"proj:code": "EPSG:32633"})
    for name, factor in [("full", 1), ("coarse", 3)]:
        centres = (np.arange(24 // factor) + 0.5) * 10 * factor
        values = np.add.outer(centres * 1000, centres)
        coords = {"y": 500 - centres, "x": 100 + centres}
        save(tmp_path / "in", {"v": (("y", "x"), values)}, coords=coords, group=name)
    convert(tmp_path / "in", tmp_path / "out", "--select", "y=4:10,x=6:12")
    got = node(tmp_path / "out").attrs
    assert got["spatial:bbox"] == [160, 400, 220, 460]
    xr.testing.assert_identical(load(tmp_path / "out/coarse"), load(tmp_path / "in/coarse").isel(y=[1, 2, 3], x=[2, 3]))
    for entry, name in zip(got["multiscales"]["layout"], ["full", "coarse"], strict=True):
        level = load(tmp_path / "out" / name)
        assert entry["spatial:shape"] == list(level.v.shape)
        assert Affine(*entry["spatial:transform"]) @ (0.5, 0.5) == (level.x[0], level.y[0])

    convert(tmp_path / "in/coarse/v", tmp_path / "alone", "--expr", "a[1:]*2")
    alone = node(tmp_path / "alone").attrs
    assert (alone["proj:code"], alone["spatial:transform"]) == ("EPSG:32633", [30, 0, 100, 0, -30, 470])
    fail(tmp_path / "in/full/v", tmp_path / "in/coarse/v", "--overwrite", status=COMMAND_AT_FAULT)


def mesh(path):
    topology = {"cf_role": "mesh_topology", "node_coordinates": "east north", "face_node_connectivity": "corners"}
    variables = {
        "mesh": ((), 0, topology),
        "east": ("node", [500001.25, 500002.5, 500003.75, 500005.0]),
        "north": ("node", [0.125, 1.25, 2.375, 3.5]),
        "corners": (("face", "three"), [[0, 1, 2], [1, 2, 3]]),
        "depth": ("face", [1.5, 2.5], {"mesh": "mesh", "location": "face"}),
        "level": ("node", [1.0, 2, 3, 4], {"mesh": "mesh", "location": "node"}),
    }
    return save(path, variables)


def test_a_mesh_is_not_data_and_goes_with_its_variables(tmp_path):
    source, parts = mesh(tmp_path / "in"), ["mesh", "east", "north", "corners"]
    convert(source, tmp_path / "packed", "--var", "depth", "--dtype", "u8", "--pack", "auto")
    convert(source, tmp_path / "result", "--expr", "twice=depth*2")
    for out in ["packed", "result"]:
        xr.testing.assert_identical(load(tmp_path / out)[parts], load(source)[parts])
    assert "level" not in load(tmp_path / "packed")
    assert "node" in fail(source, tmp_path / "cut", "--select", "node=0:2", status=COMMAND_AT_FAULT)
    convert(source, tmp_path / "cut", "--expr", "some=level[0:2]")
    assert list(load(tmp_path / "cut")) == ["some"] and "mesh" not in load(tmp_path / "cut").some.attrs


def test_a_ragged_array_keeps_its_counts_and_identifiers(tmp_path):
    variables = {
        "count": ("station", [300, 2], {"sample_dimension": "obs"}),
        "id": ("station", [70001, 70002], {"cf_role": "timeseries_id"}),
        "rain": ("obs", np.arange(302.0)),
    }
    source = save(tmp_path / "in", variables)
    convert(source, tmp_path / "out", "--var", "rain", "--dtype", "f16")
    xr.testing.assert_identical(load(tmp_path / "out")[["count", "id"]], load(source)[["count", "id"]])
    fail(source, tmp_path / "cut", "--select", "obs=5:", status=COMMAND_AT_FAULT)


def test_bands_and_planes_are_not_stretched(tmp_path):
    image = write(tmp_path / "image", np.ones((2, 12, 4, 4), "f4"), dims=("c", "z", "y", "x"))
    one = write(tmp_path / "one", np.ones((4, 12, 4, 4), "f4"), dims=("c", "z", "y", "x"))
    flat, coarse = write(tmp_path / "flat", np.ones((2, 4, 4), "f4")), write(tmp_path / "coarse", np.ones((2, 2), "f4"))
    for other in [one, flat]:
        fail(image, other, "-", "--expr", "a/b", "--resample", "nearest", status=COMMAND_AT_FAULT)
    assert convert(image, coarse, "-", "--expr", "sum(a/b)", "--resample", "nearest")["result"] == 384


def test_a_write_into_an_image_leaves_it_valid(tmp_path):
    image = tmp_path / "image"
    convert(IMAGE, image)
    before = read(image / "1")
    for flags in [["--dtype", "f32"], ["--select", "0"], ["--expr", "a[:, 1:]"]]:
        assert "OME" in fail(image / "1", image / "1", *flags, "--overwrite", status=COMMAND_AT_FAULT)
    fail(image / "1", image / "labels/nuclei", "--overwrite", status=COMMAND_AT_FAULT)
    convert(image / "1", image / "1", "--expr", "a//2", "--overwrite")
    assert_array_equal(read(image / "1"), before // 2)


def test_shifted_slices_say_whose_coordinates_they_have(tmp_path):
    source = save(tmp_path / "in", {"t": ("time", [1.0, 4, 9])}, coords={"time": [10, 20, 30]})
    done = run(source, tmp_path / "out", "--expr", "change=t[1:]-t[:-1]")
    assert "from position 1" in done.stderr
    assert_allclose(load(tmp_path / "out").time, [20, 30])
    assert not convert(source, "-", "--expr", "mean(t[1:]-t[:-1])")["warnings"]
