"""Which period a time belongs to, where a window lies, and what a selection may not cut."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from support import COMMAND_AT_FAULT, convert, fail, read, succeed, write

EAST = {"units": "degrees_east"}


def printed(path, expression, *flags):
    return json.loads(succeed(path, "-", "--expr", expression, *flags))


def cells(path, edges, stamps, key="bounds", bounds_attrs=None, **attrs):
    """A series whose value is its position, with times in days since 2001."""
    time = ("time", np.asarray(stamps, "f8"), {"units": "days since 2001-01-01", key: "edges", **attrs})
    bounds = (("time", "nv"), np.asarray(edges, "f8"), bounds_attrs)
    xr.Dataset({"v": ("time", np.arange(len(stamps), dtype="f8")), "edges": bounds}, {"time": time}).to_netcdf(path)
    return path


def months(path, stamp):
    """Two years of months, stamped at their start (0) or their end (1)."""
    days = (pd.date_range("2001", periods=25, freq="MS") - pd.Timestamp("2001")).days.to_numpy()
    edges = np.stack([days[:-1], days[1:]], 1)
    return cells(path, edges, edges[:, stamp])


@pytest.mark.parametrize("stamp", [0, 1], ids=["start", "end"])
def test_a_month_is_the_same_wherever_it_is_stamped(stamp, tmp_path):
    path, v = months(tmp_path / "in.nc", stamp), np.arange(24.0)
    assert printed(path, "mean(v, every='year')") == [5.5, 17.5]
    assert printed(path, "mean(mean(v, every='month'), every='year')") == [5.5, 17.5]
    assert printed(path, "mean(mean(v, every=3), every='year')") == [5.5, 17.5]
    assert printed(path, "mean(v, by='month')") == v.reshape(2, 12).mean(0).tolist()
    assert printed(path, "v - mean(v, by='year')") == (v % 12 - 5.5).tolist()
    assert printed(path, "month(time)") == (v % 12 + 1).tolist()
    assert printed(path, "v[time='2001-02':'2001-03']") == [1, 2]
    assert printed(path, "mean(v, every='month')[time='2002']") == v[12:].tolist()
    for labels, want in {"time=2002": v[12:], "time=2001-03..2001-04": [2, 3], "time.month=12": [11, 23]}.items():
        assert printed(path, "v", "--sel", labels) == list(want)
    # A date that is a label names its own cell.
    assert printed(path, "v", "--sel", "time=2001-03-01") == 2 - stamp
    assert printed(path, "v", "--sel", "time=2001-03-01..2001-05-01") == [2 - stamp, 3 - stamp, 4 - stamp]
    assert printed(path, "v", "--sel", "time=2001-03-27", "--nearest") == 2
    fail(path, "-", "--expr", "v", "--sel", "time=2003-01", status=COMMAND_AT_FAULT)


def test_bounds_span_the_members_and_an_empty_period_has_its_own(tmp_path):
    path = cells(tmp_path / "in.nc", [[20, 25], [10, 15], [58, 70]], [25, 15, 70])
    convert(path, tmp_path / "months", "--each", "mean(a, every='month')")
    assert read(tmp_path / "months/edges").tolist() == [[10, 25], [31, 59], [58, 70]]
    convert(path, tmp_path / "blocks", "--each", "mean(a, every=2)")
    assert read(tmp_path / "blocks/edges").tolist() == [[10, 25], [58, 70]]


def test_bounds_may_be_transposed(tmp_path):
    with xr.open_dataset(months(tmp_path / "in.nc", 1), decode_times=False) as data:
        data.transpose("nv", "time").to_netcdf(tmp_path / "turned.nc")
    convert(tmp_path / "turned.nc", tmp_path / "out", "--each", "mean(a, every='year')")
    assert read(tmp_path / "out/v").tolist() == [5.5, 17.5]
    assert read(tmp_path / "out/edges").tolist() == [[0, 365], [365, 730]]


def test_bounds_have_their_coordinates_calendar(tmp_path):
    units = {"units": "days since 2001-01-01"}
    path = cells(tmp_path / "in.nc", [[359, 360], [360, 361]], [360, 361], bounds_attrs=units, calendar="360_day")
    assert printed(path, "year(time)") == [2001, 2002]


@pytest.mark.parametrize("key", ["climatology", "bounds"])
def test_a_climatologys_months_are_its_times(key, tmp_path):
    path = cells(tmp_path / "in.nc", [[0, 3318], [31, 3346]], [15, 45], key)
    assert printed(path, "month(time)") == [1, 2]
    assert printed(path, "v", "--sel", "time.month=2") == [1]


@pytest.mark.parametrize(
    "lon, want", [([356, 358, 0, 2, 4, 6], [358, 4]), ([359, 1, 3, 5, 7, 9], [1, 7]), ([179, -179, -177], [-179])]
)
def test_the_mean_of_longitudes_crosses_the_seam(lon, want, tmp_path):
    lon = np.array(lon, "f8")
    edges = (("lon", "nv"), np.stack([lon - 1, lon + 1], 1))
    data = xr.Dataset({"v": ("lon", lon), "edges": edges}, {"lon": ("lon", lon, EAST | {"bounds": "edges"})})
    data.to_netcdf(tmp_path / "in.nc")
    convert(tmp_path / "in.nc", tmp_path / "out", "--each", "mean(a, every=3)")
    assert read(tmp_path / "out/lon").tolist() == want
    assert read(tmp_path / "out/edges").tolist() == [[middle - 3, middle + 3] for middle in want]


def test_blocks_keep_auxiliary_coordinates_as_xarray_does(tmp_path):
    y, x = np.mgrid[:6, :8].astype("f8")
    east = 172.5 + 2 * x + y / 4
    coordinates = {
        "lat": (("y", "x"), 40 + y + x / 8, {"units": "degrees_north"}),
        "lon": (("y", "x"), east, EAST),
        "distance": ("x", np.arange(8.0) ** 2, {"units": "km"}),
    }
    data = xr.Dataset({"u": (("y", "x"), x), "v": (("y", "x"), y)}, coordinates)
    want = data.isel(x=slice(1, None)).coarsen(y=2, x=3, boundary="pad").mean()
    data.assign_coords(lon=(("y", "x"), (east + 180) % 360 - 180, EAST)).to_netcdf(tmp_path / "in.nc")
    mean = "mean({}[x=1:], axis=('y', 'x'), every=(2, 3))".format
    for flags in (["--each", mean("a")], ["--expr", "u=" + mean("u"), "--expr", "v=" + mean("v")]):
        assert not convert(tmp_path / "in.nc", tmp_path / "out", "--overwrite", *flags)["warnings"]
        got = xr.open_zarr(tmp_path / "out")
        xr.testing.assert_allclose(got.load(), want.assign_coords(lon=(want.lon + 180) % 360 - 180))
        assert got.lon.units == "degrees_east"


def test_a_window_is_centred_in_space_and_trails_in_time(tmp_path):
    values = np.random.default_rng(0).random((5, 6, 7, 8))
    data = xr.DataArray(values, {"time": xr.date_range("2020", periods=5)}, ("time", "depth", "lat", "lon"), "v")
    data.to_netcdf(tmp_path / "in.nc")
    sizes, path = {"time": 2, "depth": 3, "lat": 3, "lon": 4}, tmp_path / "in.nc"
    for flag, center in {"": dict.fromkeys(sizes, True) | {"time": False}, "False": False, "True": True}.items():
        arguments = f"window={tuple(sizes.values())}" + (flag and f", center={flag}")
        convert(path, tmp_path / "out", "--overwrite", "--each", f"mean(a, {arguments})")
        assert_allclose(read(tmp_path / "out/v"), data.rolling(sizes, center=center).mean())


@pytest.mark.parametrize("name", ["in.ome.tif", "in.tif", "in.npy"])
def test_smoothing_does_not_move_an_image(name, tmp_path):
    values = np.zeros((7, 7), "f4")
    values[3, 3] = 1
    (np.save if name == "in.npy" else tifffile.imwrite)(tmp_path / name, values)
    got = np.array(printed(tmp_path / name, "max(a, axis=(-2, -1), window=3, min_count=1)")).squeeze()
    assert_array_equal(got, np.pad(np.ones((3, 3)), 2))
    if name != "in.npy":
        row = np.array(printed(tmp_path / name, "max(a, axis=-1, window=3, min_count=1)")).squeeze()[3]
        assert_array_equal(row, np.pad(np.ones(3), 2))


@pytest.mark.parametrize("labels", [np.arange(10), np.array(list("abcdefghij"), "S1")], ids=["numbers", "text"])
def test_a_split_is_refused_unless_it_cuts_everything(labels, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["images"], file["labels"] = np.ones((10, 4, 4)), labels
    assert "labels whole" in fail(tmp_path / "in.h5", tmp_path / "out", "--select", "8:", status=COMMAND_AT_FAULT)
    convert(tmp_path / "in.h5", tmp_path / "out", "--select", "8:", "--var", "images")
    assert read(tmp_path / "out/images").shape == (2, 4, 4)


def test_a_split_of_results_is_refused_and_a_broadcast_operand_is_not(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["images"], file["labels"], file["dark"] = np.ones((10, 4, 4)), np.arange(10), np.ones((4, 4))
    command = [tmp_path / "in.h5", tmp_path / "out", "--select", "8:", "--expr", "x=images-dark"]
    assert "labels whole" in fail(*command, "--expr", "y=labels+1", status=COMMAND_AT_FAULT)
    convert(*command)


@pytest.fixture
def daily(tmp_path):
    coordinates = {"time": xr.date_range("2020", periods=90), "lat": [10.0, 20, 30]}
    v = (("time", "lat"), np.arange(90.0)[:, None] * np.ones(3))
    xr.Dataset({"v": v, "height": ("lat", [1.0, 2, 3])}, coordinates).to_netcdf(tmp_path / "daily.nc")
    return tmp_path / "daily.nc"


@pytest.mark.parametrize(
    "flags",
    [
        ["--sel", "time=2020-02..", "--expr", "d=v-mean(v[time='2020-01':'2020-02'])"],
        ["--select", "time=10:", "--each", "a-mean(a[time='2020-01'])"],
        ["--select", "time=::2", "--expr", "d=mean(v[time='2020-01':'2020-02'])"],
        ["--sel", "time=2020-02..", "--expr", "d=mean(v[time='2020-01':])"],
        ["--sel", "lat=20..30", "--expr", "d=mean(v[lat='10':'30'])"],
        ["--sel", "time=2020-01-10..", "--expr", "d=mean(v, every='month')[time='2020-01':'2020-02']"],
    ],
)
def test_a_selection_does_not_shorten_a_range(flags, daily, tmp_path):
    assert "comes first" in fail(daily, tmp_path / "out", *flags, status=COMMAND_AT_FAULT)


def test_ranges_that_a_selection_leaves_whole_are_taken(daily):
    assert printed(daily, "mean(v[time='2019':'2020-01'])", "--sel", "time=..2020-02,lat=10..20") == 15
    assert printed(daily, "mean(v[time='2020-02':])", "--sel", "time=2020-01-20..2020-02") == 45
    assert printed(daily, "mean((v - mean(v[time='2020-01':'2020-02']))[time='2020-03':])") == 74.5 - 29.5


def test_a_label_of_a_block_is_its_mean(daily):
    assert printed(daily, "mean(height, every=2)[lat='15']") == 1.5


def test_nearest_reaches_one_step_outside(daily):
    assert printed(daily, "height", "--sel", "lat=40", "--nearest") == 3
    for labels in ("lat=40.5", "lat=[10,-1]", "time=2019-12-30"):
        why = fail(daily, "-", "--expr", "v", "--sel", labels, "--nearest", status=COMMAND_AT_FAULT)
        assert "more than one step" in why


def test_stations_that_share_a_longitude_are_all_taken_across_the_seam(tmp_path):
    lon = ("station", [175.0, -175, 20, 175, -175], EAST)
    xr.Dataset({"v": ("station", np.arange(5))}, {"lon": lon}).to_netcdf(tmp_path / "in.nc")
    for labels in ("lon=170..-170", "lon=170..190"):
        assert printed(tmp_path / "in.nc", "v", "--sel", labels) == [0, 1, 3, 4]


def test_labels_must_match_even_if_the_result_lacks_their_dimension(daily, tmp_path):
    for flags in (["--var", "height"], ["--expr", "h=height*2"]):
        fail(daily, tmp_path / "out", "--sel", "time=1999", *flags, status=COMMAND_AT_FAULT)
        convert(daily, tmp_path / "out", "--sel", "time=2020-02", "--overwrite", *flags)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_quantiles_of_labels_are_exact_under_any_budget(dtype, tmp_path):
    rng = np.random.default_rng(2)
    values = rng.standard_normal((2, 600_000)).astype(dtype)
    values[rng.random(values.shape) < 0.01] = np.nan
    # One label is too large to gather under the small budget, some are of middle size, and most are tiny.
    labels = np.select([np.arange(600_000) % 3 == 0, rng.random(600_000) < 0.3], [-5, rng.integers(20, size=600_000)],
                       rng.integers(30_000, size=600_000) ** 2)  # fmt: skip
    a = write(tmp_path / "a", values, chunks=(1, 50_000), dims=("t", "n"))
    zone = write(tmp_path / "zone", labels, chunks=(50_000,), dims=("n",))
    want = pd.DataFrame(values.T.astype("f8")).groupby(labels).quantile(0.3).to_numpy().T
    results = []
    for flags in (["--threads", 3], ["--threads", 1, "--max-memory", "24MiB"], ["--max-memory", "28MiB"]):
        expression = "q=nanquantile(a, 0.3, by=zone)"
        convert(a, tmp_path / "out", "-i", f"zone={zone}", "--expr", expression, "--overwrite", *flags)
        results.append(read(tmp_path / "out/q"))
        assert_array_equal(results[-1], results[0])
    assert_allclose(results[0], want, rtol=1e-6 if dtype == "f4" else 1e-12, atol=1e-15)
