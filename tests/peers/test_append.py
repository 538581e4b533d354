"""--append, against what xarray reads. The inputs and some of the stores are xarray's too."""

import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import xarray as xr
import zarr

from series import PACKED, TIME, assert_holds, bucket, days, netcdf
from stores import files, load, node
from support import BINARY, DATA_AT_FAULT, assert_same, convert, fail, read, write

APPEND = ["--append", "time"]
KILLS = 200


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def by_xarray(path, dataset, *, zarr_format=3, **layout):
    encoding = {"t": PACKED | {"chunks": (4, 2, 3)} | layout, "time": TIME | {"chunks": (4,)}}
    dataset.to_zarr(path, zarr_format=zarr_format, encoding=encoding, consolidated=True)
    return path


def assert_both_views_hold(path, expected):
    for consolidated in (False, True):
        assert_holds(path, expected, consolidated=consolidated)


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    folder = tmp_path_factory.mktemp("month")
    return [netcdf(folder / f"{n}.nc", days(n)) for n in range(30)]


@pytest.mark.parametrize("layout", [["--zarr-format", 2], ["--zarr-format", 3], ["--shards", "time=14,lat=4"]])
def test_thirty_days_one_at_a_time_are_one_concat(tmp_path, out, month, layout):
    flags = ["--chunks", "time=7,lat=2", *layout]
    for day in month:
        assert convert(day, out, *APPEND, *flags)["warnings"] == []
    convert(*month, tmp_path / "once.zarr", "--concat", "time", *flags)
    assert_both_views_hold(out, days(0, 30))
    assert_same(read(out / "t"), read(tmp_path / "once.zarr/t"))
    assert node(out / "t").metadata == node(tmp_path / "once.zarr/t").metadata
    assert (node(out / "t").dtype, node(out / "t").chunks) == ("i2", (7, 2, 5))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["once.zarr", "out.zarr"]


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"chunks": (2, 2, 3), "shards": (4, 4, 3)}])
def test_a_store_of_xarray_keeps_its_encodings_and_its_full_objects(tmp_path, out, layout):
    by_xarray(out, days(0, 6), **layout)
    full = {path: path.stat().st_ino for pattern in ("t/c/0/*/*", "t/0.*") for path in out.glob(pattern)}
    turned = days(6, 5).isel(lat=slice(None, None, -1))
    hours = {"units": "hours since 1990-01-01", "calendar": "standard"}
    convert(netcdf(tmp_path / "new.nc", turned, t={"dtype": "f4"}, time=hours), out, *APPEND)
    assert_both_views_hold(out, days(0, 11))
    got = load(out)
    assert (got.t.encoding["dtype"], got.time.encoding["units"]) == ("i2", TIME["units"])
    assert full and full == {path: path.stat().st_ino for path in full}
    days(11, 2).drop_vars("height").to_zarr(out, append_dim="time")
    assert_holds(out, days(0, 13))


def test_labels_that_the_store_has_are_skipped(tmp_path, out):
    by_xarray(out, days(0, 6))
    new = netcdf(tmp_path / "new.nc", days(3, 5))
    assert "3 of these labels" in str(convert(new, out, *APPEND)["warnings"])
    assert_both_views_hold(out, days(0, 8))
    before = files(out)
    convert(new, out, *APPEND)
    assert files(out) == before


def with_t(dataset, change):
    return dataset.assign(t=dataset.t.copy(data=change(dataset.t.values)))


REFUSED = {
    "--append never changes those": with_t(days(5, 2), lambda t: t + 1),
    "does not come after": days(-1),
    "convert that first": with_t(days(6), lambda t: t - 9000),
    "out of range": with_t(days(6), lambda t: t + 9000),
    "does not fit": days(6).assign_coords(time=[np.datetime64("2020-01-07T12", "ns")]),
    "calendars": days(6).convert_calendar("noleap"),
    "units": days(6).assign(t=days(6).t.assign_attrs(units="degC")),
    "lon": days(6).assign_coords(lon=np.arange(5.0) + 1),
    "height": days(6).assign(height=days(6).height + 1),
    "--allow-gaps": days(6).drop_vars("t"),
    "--drop": days(6).assign(extra=days(6).t),
}


@pytest.mark.parametrize("why", REFUSED)
def test_a_refusal_leaves_the_store_as_it_was(tmp_path, out, why):
    by_xarray(out, days(0, 6))
    new = netcdf(tmp_path / "new.nc", REFUSED[why], t={}, time={})
    before = files(tmp_path)
    assert why in fail(new, out, *APPEND, status=DATA_AT_FAULT)
    assert files(tmp_path) == before


def test_gaps_clamping_and_holes_are_reported(tmp_path, out):
    by_xarray(out, days(0, 6))
    convert(netcdf(tmp_path / "gap.nc", days(6).drop_vars("t")), out, *APPEND, "--allow-gaps")
    hot = netcdf(tmp_path / "hot.nc", with_t(days(9), lambda t: t + 9000), t={})
    report = convert(hot, out, *APPEND, "--out-of-range", "clamp")
    assert "between 2020-01-07 and 2020-01-10" in str(report["warnings"])
    assert {array["path"]: array["clamped"] for array in report["arrays"]}["t"] == 19
    gap, clamped = with_t(days(6), lambda t: t * np.nan), with_t(days(9), lambda t: t * 0 + 280 + 32767 / 4)
    assert_holds(out, xr.concat([days(0, 6), gap, clamped], "time", data_vars="minimal"))


def test_values_in_another_packing_are_rounded_to_the_stores_on_request(tmp_path, out):
    by_xarray(out, days(0, 6))
    finer = netcdf(tmp_path / "new.nc", with_t(days(6), lambda t: t + 0.1), t=PACKED | {"scale_factor": 0.01})
    assert "--rounding" in fail(finer, out, *APPEND, status=DATA_AT_FAULT)
    convert(finer, out, *APPEND, "--rounding", "nearest-even")
    assert_both_views_hold(out, days(0, 7))


def test_a_computed_result_of_many_inputs_is_appended(out, month):
    for some in (month[:3], month[3:9]):
        convert(*some, out, "--concat", "time", *APPEND, "--expr", "c=t-273", "--sel", "lat=20..30", "--dtype", "f32")
    xr.testing.assert_equal(load(out).c, days(0, 9).t.sel(lat=slice(20, 30)) - 273)


def test_attributes_that_become_untrue_are_removed(tmp_path, out):
    for n in range(2):
        dataset = days(n).assign_attrs(last=f"day {n}")
        dataset.t.attrs["actual_range"] = [float(dataset.t.min()), float(dataset.t.max())]
        report = convert(netcdf(tmp_path / "new.nc", dataset), out, *APPEND)
    assert "actual_range" in str(report["warnings"])
    assert_both_views_hold(out, days(0, 2))


def test_a_missing_time_stays_missing_in_other_units(tmp_path, out):
    whole = days(0, 4).assign(seen=lambda dataset: dataset.time.where(dataset.time.dt.day != 4))
    whole.isel(time=slice(2)).to_zarr(out)
    convert(netcdf(tmp_path / "new.nc", whole.isel(time=slice(2, 4))), out, *APPEND)
    assert_holds(out, whole)


def test_a_plain_array_grows_along_any_axis(tmp_path, out):
    values = np.arange(1, 34, dtype="i4").reshape(3, 11)
    write(out, values[:, :5], chunks=(2, 3), dims=["y", "time"])
    convert(write(tmp_path / "new", values[:, 5:].astype("u1"), dims=["y", "time"]), out, *APPEND)
    assert_same(read(out), values)


def test_in_a_bucket_a_refused_write_is_finished_by_the_same_command(tmp_path):
    store, new = by_xarray(tmp_path / "bucket/out.zarr", days(0, 6)), netcdf(tmp_path / "new.nc", days(6, 4))
    args = [new, "s3://bucket/out.zarr", *APPEND]
    with bucket(tmp_path) as (proxy, env):
        for key in ("out.zarr/t/c/2/0/0", "out.zarr/time/zarr.json", "out.zarr/zarr.json"):
            proxy.fault = lambda request, key=key: (
                403 if request.method == "PUT" and request.path.endswith(key) else None
            )
            fail(*args, status=DATA_AT_FAULT, env=env)
            assert_holds(store, days(0, 6), consolidated=True)
        proxy.fault = lambda request: None
        convert(*args, env=env)
    assert_both_views_hold(store, days(0, 10))
    assert not [request for request in proxy.requests if "/t/c/0/" in request.path]


def test_two_appends_at_once_do_not_mix(tmp_path, out):
    versions = [with_t(days(6, 40), lambda t, n=n: t + n) for n in range(2)]
    inputs = [netcdf(tmp_path / f"{n}.nc", version) for n, version in enumerate(versions)]
    for _ in range(5):
        shutil.rmtree(out, ignore_errors=True)
        by_xarray(out, days(0, 6))
        runs = [subprocess.Popen([BINARY, new, out, *APPEND], stderr=subprocess.DEVNULL) for new in inputs]
        statuses = [run.wait() for run in runs]
        assert sorted(statuses) == [0, DATA_AT_FAULT]
        assert_holds(out, xr.concat([days(0, 6), versions[statuses.index(0)]], "time", data_vars="minimal"))


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"chunks": (2, 2, 3), "shards": (4, 4, 3)}])
def test_a_kill_shows_only_written_values_and_the_same_command_finishes(tmp_path, out, layout):
    start, new = by_xarray(tmp_path / "start", days(0, 6), **layout), netcdf(tmp_path / "new.nc", days(6, 14))
    whole = zarr.open_group(by_xarray(tmp_path / "whole", days(0, 20), **layout), mode="r")
    expected = {name: whole[name][...] for name in ("t", "time")}
    shutil.copytree(start, out)
    seconds = convert(new, out, *APPEND)["seconds"]["wall"]
    assert_both_views_hold(out, days(0, 20))
    old, end, moments, killed, midway = files(start), files(out), random.Random(0), 0, 0
    while killed < KILLS // 2:
        shutil.rmtree(out)
        shutil.copytree(start, out)
        with subprocess.Popen([BINARY, new, out, *APPEND, "--quiet"]) as process:
            # Half of the kills wait for the record, as the store changes only in the short time after it.
            aims = moments.random() < 0.5
            while aims and process.poll() is None and not (tmp_path / ".out.zarr.zarr-convert/append.json").exists():
                time.sleep(0.0001)
            time.sleep(moments.uniform(0, seconds * (0.2 if aims else 1.1)))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        seconds *= 0.9 if process.returncode == 0 else 1.01
        killed += process.returncode != 0
        if files(out) not in (old, end):
            midway += 1
            for consolidated in (False, True):
                group = zarr.open_group(out, mode="r", use_consolidated=consolidated)
                found = {name: group[name][...] for name in expected}
                for name, values in found.items():
                    assert len(values) in (6, 20) and np.array_equal(values, expected[name][: len(values)])
                assert not consolidated or len(found["t"]) == len(found["time"])
        convert(new, out, *APPEND)
        assert files(out) == end and not list(tmp_path.glob(".out*"))
    assert midway > 0
