"""Seeded random reductions in groups and windows equal xarray's, and their bits do not depend on how they are run."""

import warnings

import cftime
import numpy as np
import pytest
import xarray as xr

from support import assert_same, convert, read_tensorstore, succeed

SEEDS = 60
CASES_PER_SEED = 25
CALENDARS = ["proleptic_gregorian", "standard", "julian", "noleap", "all_leap", "360_day"]
PERIODS = {
    "hour": "h", "6 hours": "6h", "day": "D", "5 days": "5D", "week": "W-MON", "month": "MS", "2 months": "2MS",
    "season": "QS-DEC", "year": "YS",
}  # fmt: skip
PLAIN = ["sum", "prod", "min", "max", "mean", "var", "std", "median", "quantile", "percentile", "argmin", "argmax"]
REDUCTIONS = [*PLAIN, *(f"nan{name}" for name in PLAIN), "count", "any", "all", "count_nonzero", "idxmin", "idxmax"]
WEIGHTED = [prefix + name for name in ("sum", "mean", "var", "std") for prefix in ("", "nan")]
FRACTION = 0.3


def random_dataset(rng, calendar):
    """Values with gaps in time and missing values, labels and weights, in chunks that do not divide the axes."""
    sizes = {"time": rng.integers(9, 60), "y": rng.integers(2, 7), "x": rng.integers(2, 40)}
    hours = np.cumsum(rng.choice([1, 1, 1, 2, 5], sizes["time"])) * rng.choice([1, 5, 24, 24 * 9])
    values = np.round(rng.normal(1, 0.6, list(sizes.values())) * 8) / 8
    dtype = rng.choice(["float32", "float64", "int16"])
    if dtype != "int16":
        values[rng.random(values.shape) < rng.choice([0, 0.05, 0.4])] = np.nan
    units = {"units": f"hours since 1999-{rng.integers(1, 13):02}-20 03:00", "calendar": calendar}
    order = [("time", "y", "x"), ("y", "x", "time"), ("y", "time", "x")][rng.integers(3)]
    dataset = xr.Dataset(
        {
            "v": (tuple(sizes), values.astype(dtype)),
            "zone": (("y", "x"), rng.choice([-3, 0, 4, 9, 70], (sizes["y"], sizes["x"])).astype("int32")),
            "w": (("x", "time"), rng.integers(0, 4, (sizes["x"], sizes["time"])) / 2),
        },
        {"time": ("time", hours, units), "y": 50.0 - np.arange(sizes["y"]), "x": 2 * np.arange(sizes["x"])},
    ).transpose(*order)
    for variable in dataset.data_vars.values():
        variable.encoding["chunks"] = tuple(int(rng.choice([1, 3, 7, 20, length])) for length in variable.shape)
        if np.prod(variable.encoding["chunks"]) < 9:
            variable.encoding["chunks"] = (*variable.encoding["chunks"][:-1], variable.shape[-1])
    return dataset


def of_numbers(name, values, axis):
    """NumPy's reduction, with NaN for a position where there is none."""
    if name == "count":
        return (~np.isnan(values)).sum(axis)
    if name == "count_nonzero":
        return (np.nan_to_num(values) != 0).sum(axis)
    if name in ("any", "all"):
        # A known element that is true settles `any`, and one that is false settles `all`.
        is_settled = (((values != 0) == (name == "any")) & ~np.isnan(values)).any(axis)
        return np.where(np.isnan(values).any(axis) & ~is_settled, np.nan, is_settled == (name == "any"))
    if "arg" in name:
        axes = np.atleast_1d(axis)
        values = np.moveaxis(values, axes, range(-len(axes), 0))
        values = values.reshape(*values.shape[: -len(axes)], -1)
        is_empty = np.isnan(values).all(-1, keepdims=True) & name.startswith("nan")
        return np.where(is_empty[..., 0], np.nan, getattr(np, name)(np.where(is_empty, 0, values), -1))
    fraction = [FRACTION] if "quantile" in name else [100 * FRACTION] if "percentile" in name else []
    return getattr(np, name)(values, *fraction, axis=axis)


def in_groups(name, groups, dims):
    """A reduction of xarray's groups: its own method where it has one."""
    if name.startswith("idx"):
        return groups.map(lambda group: getattr(group, name)(dims[0]))
    if name.removeprefix("nan") in ("sum", "prod", "min", "max", "mean", "var", "std", "median"):
        return getattr(groups, name.removeprefix("nan"))(dims, skipna=name.startswith("nan"))
    return groups.reduce(lambda values, axis: of_numbers(name, values, axis), dims)


def weighted(name, weights, dims):
    def reduce(group):
        own = weights.sel({dim: group[dim] for dim in weights.dims})
        return getattr(group.weighted(own), name.removeprefix("nan"))(dims, skipna=name.startswith("nan"))

    return reduce


def by_period(rng, data, name, reduce):
    step = (data.time.values[-1] - data.time.values[0]).total_seconds() / 3600 / data.time.size
    periods = [text for text in PERIODS if text != "week" and (step < 30 or "hour" not in text)]
    text = rng.choice(periods)
    groups = data.v.resample(time=PERIODS[text], closed="left", label="left")
    return f"axis='time', every='{text}'", reduce(groups, ["time"])


def by_part(rng, data, name, reduce):
    part = rng.choice(["hour", "dayofyear", "month", "season", "year"])
    return f"axis='time', by='{part}'", reduce(data.v.groupby(f"time.{part}"), ["time"])


def by_label(rng, data, name, reduce):
    if "arg" in name or "idx" in name:
        return whole(rng, data, name, reduce)
    if "weights" in reduce.__name__:
        zones = np.unique(data.zone)
        each = [
            weighted(name, data.w * (data.zone == zone), ["y", "x"])(data.v.where(data.zone == zone, 0))
            for zone in zones
        ]
        return "by=zone", xr.concat(each, xr.DataArray(zones, dims="zone", name="zone"))
    return "by=zone", reduce(data.v.groupby(data.zone), ["stacked_y_x" if data.zone.dims[0] == "y" else "stacked_x_y"])


def in_blocks(rng, data, name, reduce):
    dim, size = rng.choice(["time", "x", "y"]), int(rng.choice([2, 3, 5, 17]))
    blocks = xr.DataArray(np.arange(data.sizes[dim]) // size, dims=dim, name="block")
    expected = reduce(data.v.groupby(blocks), [dim]).rename(block=dim)
    numbers = data[dim] if dim != "time" else data.hours
    centres = numbers.drop_vars(numbers.coords).astype(float).coarsen({dim: size}, boundary="pad").mean().values
    if dim == "time":
        centres = cftime.num2date(centres, data.time.encoding["units"], data.time.encoding["calendar"])
    return f"axis='{dim}', every={size}", expected.assign_coords({dim: centres})


def in_plane_blocks(rng, data, name, reduce):
    name = name.removeprefix("nan")
    sizes = {"y": int(rng.integers(2, 4)), "x": int(rng.choice([2, 3, 18]))}
    expected = getattr(data.v.coarsen(sizes, boundary="pad"), name)()
    return f"axis=('y', 'x'), every={tuple(sizes.values())}", expected


def in_windows(rng, data, name, reduce):
    dims = (
        ["y", "x"] if rng.random() < 0.15 and "arg" not in name and "idx" not in name else [rng.choice(["time", "x"])]
    )
    sizes = {dim: int(rng.choice([1, 2, 5, 18, 35] if len(dims) == 1 else [2, 3])) for dim in dims}
    sizes = {dim: min(size, data.sizes[dim]) for dim, size in sizes.items()}
    is_centred, full = bool(rng.integers(2)), int(np.prod(list(sizes.values())))
    least = full if rng.random() < 0.4 else int(rng.integers(1, full + 1))
    arguments = f"axis={tuple(map(str, dims))}, window={tuple(sizes.values())}, center={is_centred}, min_count={least}"

    def rolling(array):
        return array.rolling(sizes, center=is_centred, min_periods=least)

    if name in ("nansum", "nanmean", "nanmin", "nanmax", "nanstd", "nanvar", "nanmedian", "nanprod", "count"):
        return arguments, getattr(rolling(data.v), name.removeprefix("nan"))()
    # xarray's windows always skip NaN, so the other forms are NumPy's reduction of each window's own elements.
    expected = xr.full_like(data.v, np.nan).transpose(*dims, ...)
    for place in np.ndindex(*expected.shape[: len(dims)]):
        starts = {
            dim: at - (sizes[dim] // 2 if is_centred else sizes[dim] - 1) for dim, at in zip(dims, place, strict=True)
        }
        window = data.v.transpose(*dims, ...).values[
            tuple(slice(max(at, 0), at + sizes[dim]) for dim, at in starts.items())
        ]
        axes, skips = tuple(range(len(dims))), name.startswith(("nan", "idx"))
        result = of_numbers(name.replace("idx", "nanarg"), window, axes) + 0.0
        first = starts[dims[0]]
        result += max(-first, 0) if "arg" in name else max(first, 0) if "idx" in name else 0
        count = (~np.isnan(window) | (not skips)).sum(axes)
        expected.values[place] = np.where(count >= least, result, np.nan)
    if name.startswith("idx"):
        labels = (data.hours if dims == ["time"] else data[dims[0]]).values
        expected = expected.copy(data=labels[expected.fillna(0).astype(int)]).where(expected.notnull())
    return arguments, expected


def whole(rng, data, name, reduce):
    dims = [[str(rng.choice(["time", "x"]))], ["y", "x"]][0 if "idx" in name else rng.integers(2)]
    dims = [dim for dim in data.v.dims if dim in dims]
    everything = xr.DataArray(np.zeros(data.sizes[dims[0]], int), dims=dims[0], name="all")
    return f"axis={tuple(dims)}", reduce(data.v.groupby(everything), dims).squeeze("all", drop=True)


def random_case(rng, data, number):
    """An expression, and what xarray makes of it. Successive numbers meet every reduction with every grouping."""
    groupings = [by_period, by_part, by_label, in_blocks, in_windows, whole, in_plane_blocks]
    grouping, names = groupings[number % len(groupings)], REDUCTIONS + WEIGHTED
    place = number // len(groupings) % len(names)
    name, has_weights = names[place], place >= len(REDUCTIONS) and grouping not in (in_windows, in_plane_blocks)
    if grouping is in_plane_blocks:
        name = ["nansum", "nanmean", "nanmin", "nanmax", "nanstd", "nanvar", "nanmedian", "count"][place % 8]
    if grouping in (whole, by_label) and name.startswith("nanarg"):
        name = name.removeprefix("nan")

    def reduce(groups, dims):
        if name.startswith("idx") and dims == ["time"]:
            return groups.map(
                lambda group: getattr(group.assign_coords(time=data.hours.sel(time=group.time).values), name)("time")
            )
        return in_groups(name, groups, dims)

    def with_weights(groups, dims):
        return groups.map(weighted(name, data.w, dims))

    arguments, expected = grouping(rng, data, name, with_weights if has_weights else reduce)
    fraction = f"{FRACTION}, " if "quantile" in name else f"{100 * FRACTION}, " if "percentile" in name else ""
    call = f"{name}(v, {fraction}{arguments}{', weights=w' if has_weights else ''})"
    return f"r=f32({call})" if name in ("any", "all") else f"r={call}", expected


def opened(path):
    return xr.open_zarr(path, chunks=None, consolidated=False, decode_times=False).load()


def with_dates(dataset):
    coder = xr.coders.CFDatetimeCoder(use_cftime=True)
    return xr.decode_cf(dataset, decode_times={name: coder if name == "time" else False for name in dataset.variables})


def assert_same_however_run(rng, source, folder, expression, first):
    """Other threads, a tight budget and other chunks; then parts."""
    chunks = ",".join(str(rng.integers(1, length + 1)) for length in first.shape)
    flags = ["--expr", expression, *(["--chunks", chunks] if chunks else [])]
    convert(source, folder / "tight", *flags, "--threads", rng.choice([1, 5]), "--max-memory", "24MiB")
    assert_same(read_tensorstore(folder / "tight/r"), first, expression)
    for share in (["--part", "1/2"], ["--part", "0/2"], ["--finalize"]):
        succeed(source, folder / "parts", *flags, *share)
    assert_same(read_tensorstore(folder / "parts/r"), first, expression)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_reductions(seed, tmp_path):
    rng, source = np.random.default_rng(seed), tmp_path / "in.zarr"
    random_dataset(rng, CALENDARS[seed % len(CALENDARS)]).to_zarr(source, consolidated=False)
    stored = opened(source)
    data = with_dates(stored).astype(float).assign(zone=stored.zone)
    data["hours"] = ("time", stored.time.values)
    for case in range(CASES_PER_SEED):
        with warnings.catch_warnings(), xr.set_options(use_flox=False, use_bottleneck=False, use_numbagg=False):
            warnings.simplefilter("ignore")
            expression, expected = random_case(rng, data, seed * CASES_PER_SEED + case)
        folder = tmp_path / str(case)
        folder.mkdir()
        convert(source, folder / "out", "--expr", expression)
        got = with_dates(opened(folder / "out")).r
        assert set(got.dims) == set(expected.dims), expression
        tolerance = 2e-6 if got.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(got, expected.transpose(*got.dims), tolerance, tolerance / 10, err_msg=expression)
        for dim in got.dims:
            if dim == "time":
                assert abs(got.time.values - expected.time.values).max().total_seconds() < 1e-5, expression
            else:
                np.testing.assert_array_equal(got[dim], expected[dim], expression)
        if case % 5 == seed % 5:
            assert_same_however_run(rng, source, folder, expression, read_tensorstore(folder / "out/r"))
