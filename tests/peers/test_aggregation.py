"""Groups, windows and quantiles: what they read, what follows them, `--each`, `--let` and the page's recipes."""

import json

import cftime
import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from stores import CUBE, FIXTURES, IMAGE, SCENE, load, save
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, read, succeed, write
from test_recipes import checkout, examples, shell

DAILY = FIXTURES / "files/daily.nc"


def computed(folder, values, expression, *flags, chunks=None):
    source = write(folder / "in", values, chunks=chunks, overwrite=True)
    convert(source, folder / "out", "--expr", expression, "--overwrite", *flags)
    return read(folder / "out")


def cube(path, chunks, days=800):
    values = np.random.default_rng(3).normal(size=(days, 8, 12)).astype("f4")
    time = xr.date_range("2019-03-10", periods=days)
    return save(path, {"t": (("time", "y", "x"), values)}, coords={"time": time}, encoding={"t": {"chunks": chunks}})


@pytest.mark.parametrize("huge", [1e30, np.inf, np.nan])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_value_leaves_no_trace_once_the_window_has_passed(huge, dtype, tmp_path):
    values = np.array([huge, *[1] * 99], dtype)
    for window in (3, 40):
        means = computed(tmp_path, values, f"mean(a, window={window})", chunks=(7,))
        assert_same(means[window - 1 :], np.array([values[0] / window, *[1] * (100 - window)], dtype))


@pytest.mark.parametrize("chunks, count", [((1, 8, 12), 800), ((800, 2, 3), 16)], ids=["steps", "series"])
@pytest.mark.parametrize(
    "expression, reads",
    [("mean(t, every='month')", 1), ("t - mean(t, by='month')", 2), ("mean(t, axis='time', window=365)", 1)],
)
def test_how_often_the_input_is_read(chunks, count, expression, reads, tmp_path):
    report = convert(cube(tmp_path / "in", chunks), tmp_path / "out", "--expr", expression)
    assert report["arrays"][0]["chunks_read"] == reads * count


@pytest.mark.parametrize(
    "expression, reference",
    [
        ("t - mean(t, by='month')", lambda t: t.groupby("time.month") - t.groupby("time.month").mean()),
        (
            "t / max(t, every='season')",
            lambda t: t / t.resample(time="QS-DEC").max().reindex(time=t.time, method="ffill"),
        ),
        ("t - min(t, axis='x', every=5)", lambda t: t.groupby(t.x // 5).map(lambda own: own - own.min("x"))),
        (
            "t - median(t, by=int8(t[0] > 0))",
            lambda t: (
                t - xr.where(t[0] > 0, *(t.where((t[0] > 0) == side).median(["y", "x"]) for side in (True, False)))
            ),
        ),
        ("max(mean(t, every='month'), by='month')", lambda t: t.resample(time="MS").mean().groupby("time.month").max()),
        ("mean(t, every='month')[2:9:3, 1]", lambda t: t.resample(time="MS").mean()[2:9:3, 1]),
        ("std(mean(t, axis='time', window=9)[8:], axis='time')", lambda t: t.rolling(time=9).mean()[8:].std("time")),
        ("mean(t, every='year') - mean(t)", lambda t: t.resample(time="YS").mean() - t.mean()),
        ("cumsum(t, axis='time')", lambda t: t.cumsum("time")),
        ("nancumsum(where(t > 1, nan, t), axis='x')", lambda t: t.where(t <= 1).cumsum("x")),
        ("diff(t, axis='time')", lambda t: t.diff("time")),
        ("diff(t, 2, axis='x')", lambda t: t.diff("x", 2)),
        ("t - shift(t, 3, axis='time')", lambda t: t - t.shift(time=3)),
        ("shift(sum(t, axis='time', window=4), -2, axis='time')", lambda t: t.rolling(time=4).sum().shift(time=-2)),
        ("idxmax(t, axis='time')", lambda t: t.idxmax("time")),
        ("argmin(t)", lambda t: xr.DataArray(t.values.argmin())),
    ],
)
def test_results_that_meet_their_operands_or_feed_other_reductions(expression, reference, tmp_path):
    source = cube(tmp_path / "in", (70, 5, 7))
    convert(source, tmp_path / "out", "--expr", f"r={expression}")
    got, expected = load(tmp_path / "out").r, reference(load(source).t.astype("f8"))
    expected = expected.drop_vars([name for name in expected.coords if name not in expected.dims or name in "xy"])
    xr.testing.assert_allclose(got, expected.transpose(*got.dims), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_quantiles_of_more_members_than_are_sorted_in_memory(dtype, tmp_path):
    values = (np.random.default_rng(5).normal(size=(3, 700, 600)) * 1000).astype(dtype)
    for expression, expected in [
        ("median(a)", np.median(values)),
        ("quantile(a, 0.999, axis=(1, 2))", np.quantile(values.astype("f8"), 0.999, axis=(1, 2))),
    ]:
        got = computed(tmp_path, values, expression, "--max-memory", "32MiB", chunks=(1, 300, 250))
        assert_allclose(got, expected, rtol=1e-7 if dtype == "f4" else 1e-15)


@pytest.mark.parametrize("calendar", ["standard", "julian", "noleap", "all_leap", "360_day"])
def test_weeks_start_on_monday(calendar, tmp_path):
    time = xr.date_range("1987-02-20", periods=40, calendar=calendar, use_cftime=True)
    source = save(tmp_path / "in", {"t": ("time", np.ones(40))}, coords={"time": time})
    convert(source, tmp_path / "out", "--expr", "days=sum(t, every='week')")
    days = load(tmp_path / "out", decode_times=xr.coders.CFDatetimeCoder(use_cftime=True)).days
    assert {cftime.datetime(*day.timetuple()[:3], calendar=calendar).dayofwk for day in days.time.values} == {0}
    assert days[0] == 7 - time[0].dayofwk and (days[1:-1] == 7).all() and days.sum() == 40


def test_times_in_an_auxiliary_coordinate_are_grouped(tmp_path):
    times = xr.date_range("2019-03-10", periods=90)
    source = save(tmp_path / "in", {"t": ("step", np.arange(90.0))}, coords={"centred": ("step", times)})
    by_time = load(source).t.swap_dims(step="centred")
    convert(source, tmp_path / "monthly", "--each", "mean(a, every='month')")
    got, expected = load(tmp_path / "monthly"), by_time.resample(centred="MS").mean()
    assert_array_equal(got.t, expected)
    assert_array_equal(got.step, expected.centred)
    convert(source, tmp_path / "anomaly", "--each", "a - mean(a, by='month')")
    months = by_time.groupby("centred.month")
    assert_array_equal(load(tmp_path / "anomaly").t, months - months.mean())


@pytest.mark.parametrize("call", ["mean(a, {})", "median(a, {})", "a - mean(a, {})"])
@pytest.mark.parametrize("groups", ["every='month'", "by='month'", "axis='time', every=3", "axis='time', window=3"])
def test_no_times_give_no_results(call, groups, tmp_path):
    convert(
        cube(tmp_path / "in", (9, 8, 12), 20), tmp_path / "out", "--select", "time=0:0", "--each", call.format(groups)
    )
    assert read(tmp_path / "out/t").shape == (0, 8, 12)


def test_blocks_of_a_raster_keep_its_corner(tmp_path):
    convert(SCENE, tmp_path / "out", "--each", "nanmean(a, axis=('y', 'x'), every=(4, 7))")
    old, new = (load(path, decode_coords="all") for path in (SCENE, tmp_path / "out"))
    assert tuple(new.rio.transform())[:6] == (70, 0, 500000, 0, -40, 4650000)
    assert_allclose(tuple(new.rio.transform(recalc=True)), tuple(new.rio.transform()))
    assert new.rio.crs == old.rio.crs and new.nir.attrs["cell_methods"] == "y: x: mean"
    assert_allclose(new.nir, old.nir.coarsen(y=4, x=7, boundary="pad").mean())


@pytest.fixture
def climate(tmp_path):
    """Days with bounds and a flag, two variables along them, and one that is not."""
    time, rng = xr.date_range("2001-01-10T12", periods=70), np.random.default_rng(2)
    day = np.timedelta64(12, "h")
    variables = {
        "t": (("time", "x"), rng.normal(size=(70, 6)), {"units": "K", "ancillary_variables": "qc"}),
        "rain": ("time", rng.random(70)),
        "height": ("x", np.arange(6, dtype="i2")),
        "qc": ("time", np.zeros(70, "u1"), {"flag_values": [0, 1]}),
        "time_bnds": (("time", "nv"), np.stack([time - day, time + day], 1)),
        "x_bnds": (("x", "nv"), np.arange(6.0)[:, None] + [-0.5, 0.5]),
    }
    coords = {"time": ("time", time, {"bounds": "time_bnds"}), "x": ("x", np.arange(6.0), {"bounds": "x_bnds"})}
    return save(tmp_path / "in", variables, coords=coords, encoding={"time": {"units": "hours since 2001-01-01"}})


def test_each_keeps_names_carries_the_rest_and_follows_with_bounds(climate, tmp_path):
    report = convert(climate, tmp_path / "out", "--each", "mean(a, axis='time', every='month')")
    old, new = load(climate), load(tmp_path / "out")
    xr.testing.assert_allclose(new[["t", "rain"]], old[["t", "rain"]].resample(time="MS").mean())
    xr.testing.assert_identical(new.height, old.height)
    assert new.t.attrs == {"units": "K", "cell_methods": "time: mean"}
    edges = np.array(["2001-01-10", "2001-02-01", "2001-03-01", "2001-03-21"], "M8[D]")
    assert_array_equal(new.time_bnds, np.stack([edges[:-1], edges[1:]], 1))
    assert "qc" not in new and ["qc is left out" in warning for warning in report["warnings"]] == [True]


def test_each_with_blocks_and_with_a_dimension_that_goes(climate, tmp_path):
    convert(climate, tmp_path / "blocks", "--each", "max(a, axis='x', every=4)")
    blocks = load(tmp_path / "blocks")
    assert (blocks.x.values.tolist(), blocks.x_bnds.values.tolist()) == ([1.5, 4.5], [[-0.5, 3.5], [3.5, 5.5]])
    assert blocks.height.values.tolist() == [3, 5] and "qc" in blocks
    convert(climate, tmp_path / "mean", "--each", "mean(a, axis='time')")
    assert set(load(tmp_path / "mean").variables) == {"t", "rain", "height", "x", "x_bnds"}


def test_each_after_an_expression_and_with_other_flags(tmp_path):
    flags = ["--expr", "celsius=tas - 273.15", "--each", "max(a, every='year')", "--sel", "lat=0..90", "--dtype", "f32"]
    convert(DAILY, tmp_path / "out", *flags, "--rename", "time=year", "--transpose", "...,year")
    expected = (xr.load_dataset(DAILY).tas.sel(lat=slice(90, 0)) - 273.15).resample(time="YS").max().astype("f4")
    xr.testing.assert_equal(load(tmp_path / "out").celsius, expected.rename(time="year").transpose(..., "year"))


def test_monthly_means_are_appended(tmp_path):
    for year in ("2020", "2021"):
        convert(
            DAILY, tmp_path / "out", "--sel", f"time={year}", "--each", "mean(a, every='month')", "--append", "time"
        )
    xr.testing.assert_allclose(load(tmp_path / "out").tas, xr.load_dataset(DAILY).tas.resample(time="MS").mean())


def test_groups_that_meet_a_stored_climatology_must_be_its_groups(tmp_path):
    convert(DAILY, tmp_path / "spring", "--sel", "time=2020-03..2020-05", "--expr", "usual=mean(tas, by='month')")
    named = ["-i", f"usual={tmp_path}/spring/usual", "-i", f"tas={DAILY}/tas", "-", "--expr"]
    assert json.loads(succeed(*named, "max(abs(mean(tas[60:152], by='month') - usual))")) == 0
    assert "group 0 is 4" in fail(*named, "mean(tas[91:182], by='month') - usual", status=DATA_AT_FAULT)


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--each", "mean(a, every='MS')"], "is no period"),
        (["--each", "mean(a, by='decade')"], "by= takes one of"),
        (["--each", "mean(a, axis='tme', every='month')"], "tme"),
        (["--each", "mean(a, axis='lat', every='month')"], "needs an axis whose coordinate is times"),
        (["--each", "mean(a, axis=('time', 'lat'), every=2)"], "--drop land"),
        (["--each", "mean(a, window=3, every=2)"], "not both"),
        (["--each", "b=a"], "takes none"),
        (["--expr", "mean(tas, by=tas)"], "labels that are whole numbers"),
        (["--expr", "quantile(tas, 50)"], "from 0 to 1"),
        (["--expr", "tas + b", "--let", "b=1"], "goes before"),
        (["--let", "1", "--expr", "tas"], "--let takes a name"),
    ],
)
def test_mistakes_are_named(flags, words, tmp_path):
    assert words in fail(DAILY, tmp_path / "out", *flags, status=COMMAND_AT_FAULT)
    assert not list(tmp_path.iterdir())


def test_a_total_that_overflows_and_a_position_of_nothing_are_errors(tmp_path):
    source = write(tmp_path / "large", np.full(9, 2**62))
    for expression in ("sum(a, every=3)", "cumsum(a)"):
        assert "overflows" in fail(source, "-", "--expr", expression, status=DATA_AT_FAULT)
    assert "every value is missing" in fail(source, "-", "--expr", "nanargmax(a * nan)", status=DATA_AT_FAULT)


def test_a_dry_run_for_the_gpu_says_what_the_cpu_does(tmp_path):
    report = convert(DAILY, tmp_path / "out", "--each", "median(a, axis='time')", "--device", "cuda", "--dry-run")
    assert any("computed on the CPU" in warning for warning in report["warnings"])


@pytest.mark.parametrize("flags", [[], ["--max-memory", "32MiB", "--threads", "1"]])
def test_each_result_counts_only_its_own_values(flags, tmp_path):
    values = np.random.default_rng(5).normal(0, 100, (9, 40, 50))
    narrow = lambda x: np.rint(x).clip(-128, 127)  # noqa: E731
    beyond = lambda x: int((np.rint(x) != narrow(x)).sum())  # noqa: E731
    expected = {
        "mean(a, axis=0) * 4": beyond(values.mean(0) * 4),
        "max(a, axis=0)": beyond(values.max(0)),
        "median(a, axis=0) * 3": beyond(np.median(values, 0) * 3),
        "a[0]": beyond(values[0]),
        "a[1] / 1000": 0,
        "min(int8(a), axis=0)": beyond(values),
        "a[2] / 1000 + int8(sum(a, axis=0)) / 2": beyond(values.sum(0)),
    }
    named = [f"--expr=r{n}={text}" for n, text in enumerate(expected)]
    source = write(tmp_path / "in", values, chunks=(2, 20, 50))
    report = convert(source, tmp_path / "out", *named, "--dtype", "i8", "--out-of-range", "clamp", *flags)
    assert [array["clamped"] for array in report["arrays"]] == list(expected.values())


def test_each_result_counts_only_its_own_missing_values(tmp_path):
    named = ["m=mean(sst, axis='time')", "q=quantile(sst, 0.9, axis='time')", "r=rain[0]"]
    report = convert(CUBE, tmp_path / "out", *[f"--expr={text}" for text in named])
    counts, given, out = (
        {array["path"]: array["nodata"] for array in report["arrays"]},
        load(CUBE),
        load(tmp_path / "out"),
    )
    land = int(given.sst.isnull().any("time").sum())
    assert land > 0 and [counts[name] for name in "mqr"] == [land, land, int(given.rain[0].isnull().sum())]
    assert out.q.units == given.sst.units


def test_an_operand_of_each_is_kept_only_where_it_is_wanted_and_fits(tmp_path):
    source = FIXTURES / "files/season.nc"
    season, masked = xr.load_dataset(source), "where(scl == 8, nan, a)"
    clear = season[["nir", "red"]].where(season.scl != 8)
    for name, flags, kept in [("all", [], {"nir", "red", "scl"}), ("one", ["--var", "nir"], {"nir"})]:
        convert(source, tmp_path / name, "--each", masked, *flags)
        assert set(load(tmp_path / name).data_vars) == kept
    report = convert(source, tmp_path / "monthly", "--each", f"nanmedian({masked}, axis='time', every='month')")
    xr.testing.assert_equal(load(tmp_path / "monthly"), clear.resample(time="MS").median())
    assert any("scl is left out" in warning for warning in report["warnings"])


def test_the_recipes(tmp_path):
    folder, printed = checkout(tmp_path), []
    for script, shown in examples("docs/guide.md", "Aggregate"):
        assert shell(script, folder) == shown
        printed += [json.loads(shown)] if shown else []
    out, tas = folder / "out", xr.load_dataset(DAILY).tas
    xr.testing.assert_allclose(load(out / "monthly.zarr").tas, tas.resample(time="MS").mean())
    assert_allclose(
        load(out / "anomaly.zarr").anomaly, tas.groupby("time.month") - tas.groupby("time.month").mean(), atol=1e-12
    )
    yearly = tas.weighted(np.cos(np.radians(tas.lat))).mean(["lat", "lon"]).resample(time="YS").mean()
    assert printed == [yearly.round(2).values.tolist()]

    season = xr.load_dataset(FIXTURES / "files/season.nc")
    clear = season[["nir", "red"]].where(~season.scl.isin([8, 9]))
    xr.testing.assert_equal(load(out / "composite.zarr"), clear.median("time"))
    ndvi = (season.nir.astype("f8") - season.red) / (season.nir + season.red)
    xr.testing.assert_equal(load(out / "peak.zarr").date, ndvi.idxmax("time"))

    gfp, nuclei, intensity = read(IMAGE / "0")[1], read(IMAGE / "labels/nuclei/0")[0], load(out / "intensity.zarr")
    assert_array_equal(intensity.nucleus, np.unique(nuclei))
    assert_allclose(intensity.intensity, [gfp[nuclei == label].mean() for label in np.unique(nuclei)])

    weights = np.load(FIXTURES / "files/weights.npy").reshape(8, 3, 32)
    scale = (abs(weights).max(-1) / 127).astype("f2")
    assert_same(read(out / "scales.zarr/scale"), scale)
    assert_same(read(out / "quantised.zarr/q"), np.rint(weights / scale[..., None]).astype("i1").reshape(8, 96))
