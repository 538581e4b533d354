"""A series of appends gives the store that one --concat of the same inputs gives, or stops."""

import shlex

import netCDF4
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
import zarr

from support import convert, run

APPEND = ["--append", "time"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weather(start, count=4, step="6h"):
    times = pd.date_range(start, periods=count, freq=step)
    values = np.random.default_rng(times[0].dayofyear).normal(280, 3, (count, 4, 6)).astype("f4")
    return xr.Dataset(
        {"t": (("time", "lat", "lon"), values), "oro": (("lat", "lon"), np.arange(24, dtype="f4").reshape(4, 6))},
        {
            "time": times,
            "lat": ("lat", [30.0, 20, 10, 0], {"units": "degrees_north"}),
            "lon": ("lon", np.arange(6) * 60.0, {"units": "degrees_east"}),
        },
    )


def written(datasets):
    for n, dataset in enumerate(datasets):
        dataset.to_netcdf(f"{n}.nc")
    return [f"{n}.nc" for n in range(len(datasets))]


def daily():
    return [weather(f"2020-01-0{day}") for day in (1, 2, 3)]


def monthly():
    return [weather(f"2020-0{month}-01", count, "D") for month, count in ((1, 31), (2, 29), (3, 31))]


def opened(path):
    node = zarr.open(path, mode="r")
    return xr.DataArray(node[...]) if isinstance(node, zarr.Array) else xr.open_zarr(path, chunks=None)


def assert_series_is_concat(inputs, flags):
    for path in [*inputs, inputs[-1]]:
        convert(path, "grown.zarr", *APPEND, *shlex.split(flags))
    convert(*inputs, "once.zarr", "--concat", "time", *shlex.split(flags))
    xr.testing.assert_equal(opened("grown.zarr"), opened("once.zarr"))


def refusal(*args):
    done = run(*args)
    assert done.returncode in (1, 2), done.stderr
    return done.stderr


def first_refusal(inputs, flags):
    for path in inputs:
        done = run(path, "grown.zarr", *APPEND, *shlex.split(flags))
        if done.returncode:
            return done.stderr
    return ""


@pytest.mark.parametrize(
    ("series", "flags"),
    [
        (daily, "--each 'mean(a, every=\"day\")'"),
        (daily, "--each 'sum(a, every=\"12 hours\")'"),
        (daily, "--each 'mean(a, axis=time, every=2)'"),
        (daily, "--each 'a - mean(a, every=\"day\")'"),
        (daily, "--each 'a - mean(a, axis=lon)'"),
        (daily, "--each 'nanmean(a, axis=(lat, lon))'"),
        (daily, "--each 'mean(a, axis=lon)'"),
        (daily, "--expr 'h=idxmax(t, axis=time, every=\"day\")'"),
        (daily, "--expr 'h=t[:, 1:] - t[:, :-1]'"),
        (daily, "-i base=base.nc --expr 'h=t - mean(`base/t`, axis=time)'"),
        (daily, "-i base=base.nc --expr 'h=t - mean(`base/t`, by=\"hour\") - `base/t`[0]'"),
        (monthly, "--each 'sum(a, every=\"month\")'"),
        (lambda: [weather(f"2020-01-0{day}", 8) for day in (2, 4, 6)], "--each 'mean(a, every=\"2 days\")'"),
    ],
)
def test_expressions_that_each_run_can_finish(series, flags):
    weather("2019-01-01", 8).to_netcdf("base.nc")
    assert_series_is_concat(written(series()), flags)


@pytest.mark.parametrize(
    ("series", "flags", "cause"),
    [
        (monthly, "--each 'mean(a, every=\"3 months\")'", "whole periods"),
        (monthly, "--each 'mean(a, every=\"year\")'", "give all of it"),
        (daily, "--each 'mean(a, every=\"2 days\")'", "whole periods"),
        (daily, "--each 'mean(a, every=\"9 hours\")'", "whole periods"),
        (daily, "--each 'sum(a > 0, every=\"month\")'", "whole periods"),
        (daily, "--each 'a - mean(a, every=\"month\")'", "whole periods"),
        (daily, "--each 'a - mean(a, every=\"2 days\")'", "afresh"),
        (daily, "--each 'mean(a, axis=time, every=3)'", "whole blocks"),
        (daily, "--expr 'd=t[1:] - t[:-1]'", "by position"),
        (daily, "--each 'a - a[time=0]'", "by position"),
        (daily, "--each 'a[time=::2]'", "by position"),
        (daily, "--each 'a - mean(a, by=\"month\")'", "reduction along"),
        (daily, "--each 'a - mean(a, axis=time)'", "reduction along"),
        (daily, "--let 'm=max(t)' --expr 'h=where(t < m, t, 0)'", "reduction along"),
    ],
)
def test_expressions_that_need_other_runs(series, flags, cause):
    assert cause in first_refusal(written(series()), flags)


def test_a_mean_of_each_file_is_stacked():
    days = daily()
    for path in written(days):
        convert(path, "grown.zarr", *APPEND, "--expr", "m=mean(t, axis=time, keepdims=True)")
    np.testing.assert_allclose(opened("grown.zarr").m, [day.t.mean("time") for day in days], rtol=1e-6)


@pytest.mark.parametrize(
    "flags",
    [
        "--each 'cumsum(a, axis=lat)'",
        "--each 'cumsum(a, axis=lon)'",
        "--each 'cumsum(a, axis=lat)' --rename lat=y",
        "--each 'cumsum(a, axis=lat)' --select lat=::-1",
        "--each 'diff(a, axis=lat)'",
        "--each 'mean(a, axis=lat, every=3)'",
        "--expr 'h=argmax(t, axis=lat)'",
        "--expr 'h=t[lat=-4]'",
        "--expr 't - 273'",
        "--select lat=0",
        "--select lat=0:2",
        "--select :,1:,:2",
    ],
)
def test_axes_are_matched_before_positions_are_counted(flags):
    days = daily()
    days[1] = days[1].isel(lat=slice(None, None, -1))
    if "lon" in flags:
        days[2] = days[2].assign_coords(lon=days[2].lon.copy(data=(days[2].lon + 180) % 360 - 180)).sortby("lon")
    assert_series_is_concat(written(days), flags)


def test_a_position_among_names_follows_the_first_input():
    days = [day.rename(lon="band").assign_coords(band=list("abcdef")) for day in daily()]
    days[1] = days[1].isel(band=[0, 2, 3, 1, 4, 5])
    assert_series_is_concat(written(days), "--expr 'h=argmax(t, axis=band)'")


def test_a_position_among_other_labels_is_refused():
    days = daily()
    days[1] = days[1].assign_coords(lat=days[1].lat + 5)
    assert "labels along" in first_refusal(written(days), "--expr 'h=argmax(t, axis=lat)'")


def one_row(path, day, values, dtype):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("s", len(values))
        time = file.createVariable("time", "f8", ["time"])
        time.units, time[:] = "days since 2020-01-01", [day]
        file.createVariable("v", dtype, ["time", "s"])[:] = [values]
    return path


@pytest.mark.parametrize(("pack", "first"), [("auto", 0), ("auto", 280), ("auto", np.nan), ("symmetric", 0)])
def test_a_packing_needs_a_range(tmp_path, pack, first):
    flags = ["--dtype", "i16", "--pack", pack]
    assert "--pack scale=" in refusal(one_row("0.nc", 0, [first] * 3, "f4"), "o.zarr", *APPEND, *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["0.nc"]
    convert("0.nc", "o.zarr", *flags)
    assert "round" in refusal(one_row("1.nc", 1, [0.2, 0.4, 1.3], "f4"), "o.zarr", *APPEND, *flags)


def test_a_measured_packing_takes_later_values():
    days = [day.assign(oro=day.oro * 0) for day in daily()]
    days[0].t[0, 0, :2] = [200, 350]
    for path in written(days):
        convert(path, "o.zarr", *APPEND, "--dtype", "i16", "--pack", "auto")
    np.testing.assert_allclose(opened("o.zarr").t, np.concatenate([day.t for day in days]), atol=0.002)


@pytest.mark.parametrize(("dtype", "fill"), [("i2", -32767), ("i4", -2147483647), ("u2", 65535)])
def test_the_default_fill_is_declared_when_it_comes(dtype, fill):
    rows = [[1, 2], [3, 4], [fill, 5], [6, fill]]
    inputs = [one_row(f"{day}.nc", day, row, dtype) for day, row in enumerate(rows)]
    for day, path in enumerate(inputs):
        convert(path, "o.zarr", *APPEND, "--chunks", "time=3")
        assert zarr.open("o.zarr")["v"].attrs.get("_FillValue") == (fill if day > 1 else None)
    np.testing.assert_equal(opened("o.zarr").v.values, [[1, 2], [3, 4], [np.nan, 5], [6, np.nan]])


def test_a_store_with_another_fill_names_the_default_fill():
    convert(one_row("0.nc", 0, [1, 2], "i2"), "o.zarr", *APPEND, "--zarr-format", 2)
    said = refusal(one_row("1.nc", 1, [-32767, 3], "i2"), "o.zarr", *APPEND)
    assert "default fill -32767" in said
    assert "--nodata" in said
    convert("o.zarr", "o.zarr", "--nodata", "-1", "--overwrite")
    convert("1.nc", "o.zarr", *APPEND)
    np.testing.assert_equal(opened("o.zarr").v.values, [[1, 2], [np.nan, 3]])


@pytest.mark.parametrize("flags", [[], ["--allow-gaps"]])
def test_an_addition_gets_the_levels_of_the_store(flags):
    values = np.arange(128, dtype="f4").reshape(2, 8, 8)
    tifffile.imwrite("a.ome.tif", values, metadata={"axes": "TYX"})
    convert("a.ome.tif", "o.zarr", "--pyramid", 2)
    convert("a.ome.tif", "o.zarr", "--append", "t", *flags)
    convert("a.ome.tif", "new.zarr", "--pyramid", 2)
    convert("new.zarr", "o.zarr", "--append", "t", *flags)
    halved = values.reshape(2, 4, 2, 4, 2).mean((2, 4))
    np.testing.assert_equal(zarr.open("o.zarr")["1"][...].squeeze(), np.concatenate([halved] * 3))


def test_a_counter_that_repeats_points_to_the_times():
    days = [day.rename(time="counter") for day in daily()]
    inputs = written([day.assign_coords(centred=day.counter, counter=range(4)) for day in days])
    convert(inputs[0], "o.zarr", "--append", "counter")
    assert "--append centred" in refusal(inputs[1], "o.zarr", "--append", "counter")
    convert(inputs[1], "o.zarr", "--append", "centred")
