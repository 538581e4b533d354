"""Millions of times and of labels keep to --max-memory."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from support import BINARY, COMMAND_AT_FAULT, convert, fail, read

BUDGET = 64 << 20
TIMES, LABELS = 2_000_000, 1_000_000
# Code counts as resident, though the system can take it back. How much does depends on the build and on the page cache.
SPARE_CODE = 32 << 20 if Path(BINARY).parent.name == "debug" else 6 << 20


def within_budget(*args, budget=BUDGET):
    assert convert(*args, "--max-memory", budget)["memory"]["peak"] <= budget + SPARE_CODE


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """Uneven times with bounds, and the values by the middles of those."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("long") / "series.nc"
    edges, values = np.cumsum(rng.integers(1, 60, TIMES + 1) * 2.0), rng.random(TIMES)
    time = ("time", edges[1:], {"units": "minutes since 1900-01-01", "bounds": "edges"})
    bounds = (("time", "nv"), np.stack([edges[:-1], edges[1:]], 1))
    xr.Dataset({"v": ("time", values), "edges": bounds}, {"time": time}).to_netcdf(path)
    yield path, pd.Series(values, pd.to_datetime((edges[:-1] + edges[1:]) / 2, unit="m", origin="1900-01-01"))
    path.unlink()


@pytest.mark.parametrize(
    "flags, want",
    [
        (["--each", "mean(a, every='hour')"], lambda v: v.resample("h").mean()),
        (["--each", "a - mean(a, by='hour')"], lambda v: v - v.groupby(v.index.hour).transform("mean")),
        (["--each", "mean(a, every=2)"], lambda v: v.to_numpy().reshape(-1, 2).mean(1)),
        (["--each", "mean(a, window=24)"], lambda v: v.rolling(24).mean()),
        (["--sel", "time.hour=1..22"], lambda v: v[(v.index.hour >= 1) & (v.index.hour <= 22)]),
    ],
    ids=["periods", "anomaly", "blocks", "window", "sel"],
)
def test_two_million_times(flags, want, series, tmp_path):
    path, values = series
    within_budget(path, tmp_path / "out", *flags)
    assert_allclose(read(tmp_path / "out/v"), want(values), atol=1e-9)


@pytest.fixture(scope="module")
def zones(tmp_path_factory):
    rng, path = np.random.default_rng(1), tmp_path_factory.mktemp("long") / "zones.zarr"
    labels = rng.permutation(np.tile(rng.integers(1 << 62, size=LABELS), 2))
    data = xr.Dataset({"v": ("n", rng.random(2 * LABELS)), "zone": ("n", labels)})
    data.to_zarr(path, encoding={name: {"chunks": 100_000} for name in data})
    return path, data.v.to_pandas().groupby(labels)


@pytest.mark.parametrize(
    "expression, want",
    [
        ("std(v, by=zone)", lambda groups: groups.std(ddof=0)),
        ("median(v, by=zone)", lambda groups: groups.median()),
        ("v - mean(v, by=zone)", lambda groups: groups.obj - groups.transform("mean")),
    ],
)
def test_a_million_labels(expression, want, zones, tmp_path):
    path, groups = zones
    within_budget(path, tmp_path / "out", "--expr", f"r={expression}")
    assert_allclose(read(tmp_path / "out/r"), want(groups), atol=1e-12)


def test_too_many_labels_are_refused_with_a_budget_that_will_do(zones, tmp_path):
    command = [zones[0], tmp_path / "out", "--expr", "r=max(v, by=zone)"]
    why = fail(*command, "--max-memory", "32MiB", status=COMMAND_AT_FAULT)
    within_budget(*command, budget=int(re.search(r"--max-memory (\d+)MiB", why)[1]) << 20)
