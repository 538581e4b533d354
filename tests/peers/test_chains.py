"""Random chains of flags on random datasets, beside the same steps in xarray.

A flag joins the test as one function that takes the case and a generator, adds its arguments, and does its step.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import rioxarray  # noqa: F401  (adds .rio)
import shapely
import xarray as xr

from polygons import write_geojson
from stores import load
from support import convert

ENCODINGS = [
    {"dtype": "f4"},
    {"dtype": "f8", "_FillValue": -999.0},
    {"dtype": "i2", "_FillValue": -32768, "scale_factor": 0.25, "add_offset": 100.0},
    {"dtype": "u1", "_FillValue": 255},
]
TIME_UNITS = ["days since 2000-01-01", "hours since 1900-01-01"]


@dataclass
class Case:
    """`operands` are the inputs' variables by name, and `result` is what the flags so far should give."""

    folder: Path
    operands: dict
    flags: list = field(default_factory=list)
    result: xr.Dataset = None
    tolerance: float = 1e-4
    cut: set = field(default_factory=set)
    """The dimensions that a flag has selected along."""
    names: dict = field(default_factory=dict)
    """New names by the old ones."""
    is_ordered: bool = False
    """Whether a flag has fixed the order of the result's dimensions."""


def random_store(data, path, rng):
    (name,) = data.data_vars
    chunks = [int(rng.integers(1, size + 1)) for size in data[name].shape]
    data = data.copy()
    data[name].encoding = data[name].encoding | ENCODINGS[rng.integers(len(ENCODINGS))] | {"chunks": chunks}
    if "time" in data.dims:
        data.time.encoding["units"] = rng.choice(TIME_UNITS)
    data.to_zarr(path, zarr_format=int(rng.integers(2, 4)), consolidated=bool(rng.integers(2)))
    return load(path, decode_coords="all")[name].astype("f8")


def random_input(path, name, sizes, dims, rng):
    """Stores a variable, and `p` again in pieces along time. Every encoding holds its values exactly."""
    coords = {
        "time": xr.date_range("2000-01-01", periods=sizes["time"], freq="10D"),
        "y": 5000 - 10.0 * np.arange(sizes["y"]),
        "x": 300 + 10.0 * np.arange(sizes["x"]),
    }
    values = rng.integers(1, 200, [sizes[dim] for dim in dims]).astype("f8")
    values[rng.random(values.shape) < 0.1] = np.nan
    data = xr.Dataset({name: (dims, values, {"units": "K"})}, {dim: coords[dim] for dim in dims})
    if "x" in dims:
        data = data.rio.write_crs(32633).rio.write_transform()
    if name == "p":
        cuts = np.sort(rng.choice(np.arange(1, sizes["time"]), 2, replace=False))
        for n, steps in enumerate(np.split(np.arange(sizes["time"]), cuts)):
            random_store(data.isel(time=steps), path.with_name(f"piece{n}"), rng)
    return random_store(data, path, rng)


def clip(case, rng):
    if rng.random() < 0.3:
        p = case.operands["p"]
        box = shapely.box(p.x.values[0] - 5, p.y.values[-1] - 5, p.x.values[-1] + 5, p.y.values[0] + 5)
        polygon = box - shapely.Point(rng.choice(p.x[2:-2]), rng.choice(p.y[2:-2])).buffer(12)
        write_geojson(case.folder / "clip.json", [polygon], 32633)
        case.flags += ["--clip", case.folder / "clip.json"]
        inside = xr.apply_ufunc(lambda x, y: shapely.contains_xy(polygon, x, y), p.x, p.y)
        case.operands |= {name: own.where(inside) for name, own in case.operands.items() if "x" in own.dims}


def select(case, rng):
    picks, texts = {}, []
    for dim, size in case.operands["p"].sizes.items():
        if rng.random() < 0.5:
            start, step = int(rng.integers(size - 3)), int(rng.choice([1, 1, 2]))
            picks[dim] = slice(start, None, step) if rng.random() < 0.8 else slice(None, start, -step)
            texts.append(f"{dim}=" + ":".join("" if part is None else str(part) for part in picks[dim].__reduce__()[1]))
    if picks:
        case.cut |= set(picks)
        case.flags += ["--select", ",".join(texts)]
        case.operands = {name: operand.isel(picks, missing_dims="ignore") for name, operand in case.operands.items()}


def sel(case, rng):
    for dim in ["time", "y", "x"]:
        labels = case.operands["p"][dim].values
        if len(labels) < 3 or rng.random() < 0.6:
            continue
        spelled = (lambda label: np.datetime_as_string(label, "D")) if dim == "time" else str
        if dim == "time" and dim not in case.cut and rng.random() < 0.5:
            near = rng.permutation(labels)[:3] + np.timedelta64(2, "D")
            case.flags += ["--sel", f"time=[{','.join(map(spelled, near))}]", "--nearest"]
            pick = {"time": near, "method": "nearest"}
        else:
            first = rng.integers(len(labels) - 2)
            ends = labels[[first, rng.integers(first + 2, len(labels))]]
            case.flags += ["--sel", f"{dim}={'..'.join(map(spelled, rng.permutation(ends)))}"]
            pick = {dim: slice(*ends)}
        case.cut.add(dim)
        case.operands |= {name: operand.sel(**pick) for name, operand in case.operands.items() if dim in operand.dims}


def drop(case, rng):
    if "time" not in case.cut and rng.random() < 0.3:
        case.flags += ["--drop", "t*e"]
        case.operands = {name: operand.drop_vars("time", errors="ignore") for name, operand in case.operands.items()}


FORMULAS = {
    "p + q": lambda p, q: p + q,
    "(q - p) / (p + q)": lambda p, q: (q - p) / (p + q),
    "where(q > 50, p, nan)": lambda p, q: p.where(q > 50),
    "clip(p, 20, 90) * q": lambda p, q: p.clip(20, 90) * q,
    "nanmean(p * q, axis='time')": lambda p, q: (p * q).mean("time"),
    "p - nanmax(p + q, axis=('y', 'x'))": lambda p, q: p - (p + q).max(["y", "x"]),
    "(p + q)[y=1:, x=::-1]": lambda p, q: (p + q).isel(y=slice(1, None), x=slice(None, None, -1)),
}


def compute(case, rng):
    formula = rng.choice(list(FORMULAS))
    case.flags += ["--expr", f"r={formula}"]
    case.result = FORMULAS[formula](**case.operands).to_dataset(name="r")


AGGREGATIONS = {
    "nanmean(a, axis='time', window=2, min_count=1)": lambda a: a.rolling(time=2, min_periods=1).mean(),
    "nanmax(a, every='month', min_count=2)": lambda a: (
        (m := a.sortby("time").resample(time="MS")).max().where(m.count() > 1)
    ),
    "gradient(a, axis='time')": lambda a: a.differentiate("time", datetime_unit="D"),
    "nanmedian(a, axis='time')": lambda a: a.median("time"),
    "a - nanmin(a, by='month')": lambda a: (a.groupby("time.month") - a.groupby("time.month").min()).drop_vars("month"),
    "nanmax(a, every='month')": lambda a: a.sortby("time").resample(time="MS").max(),
}


def aggregate(case, rng):
    if "time" in case.result.coords and case.result.sizes["time"] > 1 and rng.random() < 0.5:
        formula = rng.choice(list(AGGREGATIONS))
        case.flags += ["--each", formula]
        case.result = case.result.map(AGGREGATIONS[formula])


def encode(case, rng):
    values = case.result.r.values
    span = np.nanmax(values, initial=0) - np.nanmin(values, initial=0)
    flags, error = [
        ([], 0),
        (["--dtype", "f32"], 0),
        (["--dtype", "i16", "--pack", "auto"], span / 65000),
        (["--dtype", "i32", "--nodata", "-99999"], 0.5),
        (["--dtype", "f32", "--keepbits", "10"], span / 1000),
    ][rng.integers(5)]
    case.flags += flags
    case.tolerance += error


def transpose(case, rng):
    if rng.random() < 0.4:
        order = [str(dim) for dim in rng.permutation(list(case.result.r.dims))]
        case.flags += ["--transpose", ",".join(order)]
        case.result, case.is_ordered = case.result.transpose(*order), True


def rename(case, rng):
    for old, new in [("r", "s"), ("time", "t"), ("x", "easting")]:
        if (old in case.result or old in case.result.dims) and rng.random() < 0.25:
            case.flags += ["--rename", f"{old}={new}"]
            case.result, case.names[old] = case.result.rename({old: new}), new


def pyramid(case, rng):
    if rng.random() < 0.3:
        case.flags += ["--pyramid", "2"]


def annotate(case, rng):
    if rng.random() < 0.4:
        (name,) = case.result.data_vars
        case.flags += ["--attr", f"{name}@levels=[1, 2.5]", "--attr", "title=a chain", "--history"]
        case.result = case.result.assign({name: case.result[name].assign_attrs(levels=[1, 2.5])})
        case.result.attrs["title"] = "a chain"


def store(case, rng):
    version = int(rng.integers(2, 4))
    case.flags += ["--zarr-format", version, "--chunks", f"{case.names.get('x', 'x')}={rng.integers(1, 6)}"]
    case.flags += ["--codec", rng.choice(["none", "zstd", "blosc"])]
    if version == 3 and rng.random() < 0.3:
        case.flags += ["--shards", "1MiB"]


STEPS = [clip, select, sel, drop, compute, aggregate, encode, transpose, rename, annotate, pyramid, store]


@pytest.mark.parametrize("seed", range(120))
def test_a_chain_of_flags_gives_what_xarray_does(seed, tmp_path):
    rng = np.random.default_rng(seed)
    sizes = {dim: int(rng.integers(5, 10)) for dim in ["time", "y", "x"]}
    other_dims = [("time", "y", "x"), ("y", "x"), ("time",), ("x", "time", "y")][rng.integers(4)]
    inputs = {"p": ("time", "y", "x"), "q": other_dims}
    operands = {name: random_input(tmp_path / name, name, sizes, dims, rng) for name, dims in inputs.items()}
    case = Case(tmp_path, operands)
    for step in STEPS:
        step(case, rng)
    p, q = tmp_path / "p", tmp_path / "q"
    ways = {"pq": [p, q], "qp": [q, p], "joined": [tmp_path / "piece*", "--concat", "time", "-i", f"q={q}"]}
    for order, given in ways.items():
        convert(*given, tmp_path / order, *case.flags)
        got = load(tmp_path / order, group="0" if "--pyramid" in case.flags else None, decode_coords="all")
        assert set(got.data_vars) == set(case.result.data_vars), case.flags
        assert got.attrs.get("title") == case.result.attrs.get("title")
        assert ("--history" in got.attrs.get("history", "")) == ("--history" in case.flags)
        for name, expected in case.result.items():
            assert got[name].dims == expected.dims or not case.is_ordered, case.flags
            assert got[name].attrs.get("levels") == expected.attrs.get("levels")
            same = got[name].transpose(*expected.dims).reset_coords(drop=True).astype("f8")
            xr.testing.assert_allclose(same, expected.reset_coords(drop=True), rtol=1e-6, atol=case.tolerance)
            assert got[name].rio.crs.to_epsg() == 32633
            stated = [float(part) for part in got.spatial_ref.attrs["GeoTransform"].split()]
            for dim, origin, pixel in [(case.names.get("x", "x"), stated[0], stated[1]), ("y", stated[3], stated[5])]:
                np.testing.assert_allclose(origin + pixel * (np.arange(got.sizes[dim]) + 0.5), got[dim])
