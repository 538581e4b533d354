"""--update gives the store that one run over the final data gives, and so do pyramids that grow."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from numpy.testing import assert_array_equal

from stores import arrays, files, load
from support import BINARY, COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, read, write

TIME = {"units": "days since 2000-01-01", "dtype": "i4"}
MONTHLY = ["--each", "nanmean(a, every='month')"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def days(steps, version=0, shape=(5, 6)):
    """Values that tell each day, place and version apart."""
    steps = np.asarray(steps)
    values = np.stack([np.random.default_rng([step, version]).normal(280, 9, shape) for step in steps]).astype("f4")
    values[values > 295] = np.nan
    coords = {"time": np.datetime64("2000-01-01", "ns") + steps * np.timedelta64(1, "D")}
    coords |= {"lat": np.linspace(50, 40, shape[0]), "lon": np.linspace(0, 10, shape[1])}
    dims = ("time", "lat", "lon")
    return xr.Dataset({"t": (dims, values, {"units": "K"}), "n": (dims, np.nan_to_num(values).astype("i2"))}, coords)


def saved(name, dataset):
    dataset.to_netcdf(name, encoding={"time": TIME})
    return name


def assert_same_arrays(got, expected):
    got, expected = arrays(got), arrays(expected)
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(np.asarray(got[name][...]), array[...], name)


@pytest.mark.parametrize("seed", range(12))
def test_labels_are_replaced_or_added(seed):
    rng = np.random.default_rng(seed)
    layout = [[], ["--zarr-format", 2], ["--shards", "time=12"], ["--dtype", "i32", "--pack", "scale=0.25"]][seed % 4]
    flags = ["--chunks", f"time={rng.choice([1, 3, 4])},lat=2", *layout, *[["--each", "a * 2"], [], []][seed % 3]]
    final, length = days(range(30)), 30
    convert(saved("in.nc", final), "out", "--update", "time", *flags)
    for version in range(1, 5):
        added = int(rng.integers(0, 6))
        steps = [
            *np.flatnonzero(rng.random(length) < rng.choice([0.1, 0.6])),
            length - 1,
            *range(length, length + added),
        ]
        new, length = days(np.unique(steps), version), length + added
        convert(saved("in.nc", new), "out", "--update", "time", *flags)
        final = xr.concat([final.drop_sel(time=new.time, errors="ignore"), new], "time").sortby("time")
    convert(saved("final.nc", final), "whole", *flags)
    assert_same_arrays("out", "whole")
    assert load("out", consolidated=None).sizes["time"] == length


def test_only_the_objects_under_the_labels_are_touched():
    convert(saved("in.nc", days(range(40))), "out", "--chunks", "time=4")
    stamps = lambda: {str(path): path.stat().st_mtime_ns for path in Path("out").rglob("*") if path.is_file()}  # noqa: E731
    before = stamps()
    convert(saved("in.nc", days([5, 6, 30], 1)), "out", "--update", "time")
    changed = {path for path, stamp in stamps().items() if before.get(path) != stamp and path != "out/zarr.json"}
    assert changed == {f"out/{name}/c/{chunk}/0/0" for name in "tn" for chunk in (1, 7)}


def test_a_value_that_is_now_missing_replaces_the_old_one():
    convert(saved("in.nc", days(range(4))), "out", "--chunks", "time=1")
    convert(saved("in.nc", days([1])[["t"]] * np.nan), "out", "--update", "time", "--attr", "t@units=K")
    assert np.isnan(load("out").t[1]).all()
    assert_array_equal(load("out").n, days(range(4)).n)


def night(day, daily="daily", monthly="monthly"):
    """Brings preliminary values of a day, and final ones of the four before. Gives the bytes that were moved."""
    new = xr.concat([days(range(day - 4, day), 1), days([day])], "time")
    first = convert(saved("in.nc", new), daily, "--update", "time")
    since = np.datetime_as_string(new.time.values[0], "M")
    second = convert(daily, monthly, "--sel", f"time={since}..", *MONTHLY, "--update", "time")
    return sum(report["bytes"][key] for report in (first, second) for key in ("read", "written"))


def test_a_year_of_nights_gives_the_stores_of_one_run():
    convert(saved("in.nc", days(range(10), 1)), "daily", "--chunks", "time=7", "--append", "time")
    for day in range(10, 376):
        night(day)
    final = xr.concat([days(range(375), 1), days([375])], "time")
    convert(saved("final.nc", final), "whole")
    convert("whole", "means", *MONTHLY, "--update", "time")
    xr.testing.assert_identical(load("daily"), load("whole"))
    xr.testing.assert_identical(load("monthly"), load("means"))
    xr.testing.assert_allclose(load("monthly").t, final.t.resample(time="MS").mean())


def test_a_night_moves_as_many_values_in_a_long_store():
    moved = []
    # Both are an 18 May.
    for day in (138, 10_365):
        convert(saved("in.nc", days(range(day), 1, (20, 30)).isel(lat=slice(None))), f"d{day}", "--chunks", "time=1")
        convert(f"d{day}", f"m{day}", *MONTHLY, "--chunks", "time=1", "--update", "time")
        new = saved("new.nc", days(range(day - 4, day + 1), 2, (20, 30)))
        since = np.datetime_as_string(np.datetime64("2000-01-01") + day, "M")
        reports = [convert(new, f"d{day}", "--update", "time")]
        reports += [convert(f"d{day}", f"m{day}", "--sel", f"time={since}..", *MONTHLY, "--update", "time")]
        moved.append(sum(report["bytes"][key] for report in reports for key in ("read", "written")))
    assert moved[1] < 1.25 * moved[0]


def test_part_of_a_period_does_not_replace_the_whole():
    convert(saved("in.nc", days(range(45))), "monthly", *MONTHLY, "--update", "time")
    before = files("monthly")
    for steps in (range(40, 50), range(31, 40), range(10)):
        fail(saved("in.nc", days(steps)), "monthly", *MONTHLY, "--update", "time", status=DATA_AT_FAULT)
    assert files("monthly") == before


def test_periods_between_those_given_keep_their_values():
    convert(saved("old.nc", days(range(182))), "out", *MONTHLY)
    job = [saved("new.nc", days(range(182), 1)), "out", *MONTHLY, "--update", "time", "--sel"]
    fail(*job, "time=[2000-02-01..2000-02-10,2000-05]", status=DATA_AT_FAULT)
    convert(*job, "time=[2000-02,2000-05]")
    old, new = (days(range(182), version).t.resample(time="MS").mean() for version in (0, 1))
    xr.testing.assert_allclose(load("out").t, new.where(new.time.dt.month.isin([2, 5]), old))


def test_other_periods_statistics_and_blocks_do_not_replace_the_stores():
    convert(saved("in.nc", days(range(366))), "out", *MONTHLY, "--sel", "time=..2000-06")
    before, june = files("out"), ["--sel", "time=2000-06-01..2000-06-03"]
    for flags in (["--each", "nanmean(a, every='year')"], june, [*june, "--each", "nanmean(a, every='day')"]):
        fail("in.nc", "out", "--update", "time", *flags, status=DATA_AT_FAULT)
    assert files("out") == before
    for flag in ("--update", "--append"):
        job = ["in.nc", flag.strip("-"), "--each", "mean(a, axis='time', every=5)", flag, "time", "--select"]
        convert(*job, "time=:10")
        assert "overlap" in fail(*job, "time=7:17", status=DATA_AT_FAULT)
        convert(*job, "time=5:20")


def test_what_cannot_be_repeated_or_placed_is_refused():
    convert(saved("in.nc", days([0, 2, 4])), "out")
    before = files("out")
    fail("out", "out", "--each", "a + 1", "--update", "time", status=COMMAND_AT_FAULT)
    assert "which it reads" in fail(
        "-i", "old=out/t", "out", "--expr", "t=old + 1", "--update", "time", status=COMMAND_AT_FAULT
    )
    fail(saved("in.nc", days([1, 2], 1)), "out", "--update", "time", status=DATA_AT_FAULT)
    assert files("out") == before
    write("bare", np.ones((3, 2)), dims=("t", "x"))
    shutil.copytree("bare", "other")
    assert "labels" in fail("other", "bare", "--update", "t", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("flags", [[], ["--downsample", "max"], ["--shards", "time=4", "--downsample", "nearest"]])
def test_a_maps_levels_stay_in_step(flags):
    def scene(steps, version):
        return days(steps, version, (37, 50)).rio.write_crs(4326).rio.set_spatial_dims("lon", "lat")

    flags = ["--pyramid", 3, "--chunks", "time=2,lat=16,lon=16", *flags]
    convert(saved("in.nc", scene(range(3), 0)), "out", *flags, "--append", "time")
    convert(saved("in.nc", scene(range(3, 6), 0)), "out", *flags, "--append", "time")
    convert(saved("in.nc", scene([2, 5, 6], 1)), "out", "--update", "time")
    final = xr.concat([scene([0, 1, 3, 4], 0), scene([2, 5, 6], 1)], "time").sortby("time")
    convert(saved("final.nc", final), "whole", *flags)
    assert_same_arrays("out", "whole")


@pytest.mark.parametrize("dimension", ["t", "z"])
def test_an_images_levels_stay_in_step(dimension):
    values = np.random.default_rng(0).integers(0, 999, (11, 20, 24), "u2")
    dims, flags = (dimension, "y", "x"), ["--pyramid", 3, "--chunks", "2,8,8", "--pixel-size", "x=1um,y=1um"]
    flags[-1] += ",z=1um" * (dimension == "z")
    for name, part in {"a": values[:5], "b": values[5:6], "c": values[6:]}.items():
        convert(write(name, part, dims=dims), "out", *flags, "--append", dimension)
    convert(write("all", values, dims=dims), "whole", *flags)
    assert_same_arrays("out", "whole")


def test_an_update_of_a_repository_is_one_commit():
    icechunk = pytest.importorskip("icechunk")
    convert(saved("in.nc", days(range(1100))), "out.icechunk", "--chunks", "time=1")
    convert(saved("in.nc", days([3, 1099, 1100], 1)), "out.icechunk", "--update", "time")
    repository = icechunk.Repository.open(icechunk.local_filesystem_storage("out.icechunk"))
    now, before, _ = (own.id for own in repository.ancestry(branch="main"))
    at = lambda snapshot: load(repository.readonly_session(snapshot_id=snapshot).store)  # noqa: E731
    xr.testing.assert_equal(at(before), days(range(1100)))
    final = xr.concat([days([0, 1, 2, *range(4, 1099)]), days([3, 1099, 1100], 1)], "time").sortby("time")
    xr.testing.assert_equal(at(now), final)


def test_no_kill_loses_a_value_and_the_same_command_finishes():
    old, new = days(range(20), 0, (40, 40)), days([3, *range(15, 24)], 1, (40, 40))
    convert(saved("old.nc", old), "base", "--chunks", "time=3,lat=14")
    command = [saved("new.nc", new), "out", "--update", "time"]
    shutil.copytree("base", "out")
    start = time.monotonic()
    convert(*command)
    duration, finished = time.monotonic() - start, files("out")
    final, rng, kills = {name: read(f"out/{name}") for name in "tn"}, np.random.default_rng(0), 0
    while kills < 200:
        shutil.rmtree("out")
        shutil.copytree("base", "out")
        with subprocess.Popen([BINARY, *command], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
            time.sleep(duration * rng.uniform(0.2, 1))
            process.kill()
        if process.returncode != -signal.SIGKILL:
            duration *= 0.98
            continue
        kills += 1
        for name in "tn":
            got = np.nan_to_num(read(f"out/{name}"))
            is_new = got == np.nan_to_num(final[name][: len(got)])
            assert is_new[20:].all() and (is_new[:20] | (got[:20] == old[name].fillna(0).values)).all()
        convert(*command)
        assert files("out") == finished
    assert sorted(os.listdir()) == ["base", "new.nc", "old.nc", "out"]
