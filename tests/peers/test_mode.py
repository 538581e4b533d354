"""`mode` is SciPy's, whichever way its members are held."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from maps import regridded
from support import DATA_AT_FAULT, fail

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]


def stored(chunks, **arrays):
    data = xr.Dataset({name: (("t", "y", "x")[-values.ndim :], values) for name, values in arrays.items()})
    data.to_zarr("in.zarr", encoding={name: {"chunks": chunks[-own.ndim :]} for name, own in arrays.items()})


def mode(values, axis=None, skips=False):
    found = stats.mode(values, axis=axis, nan_policy="omit").mode
    return found if skips else np.where(np.isnan(values).any(axis=axis), np.nan, found)


def computed(formula, *flags):
    return regridded("in.zarr", "--expr", f"r={formula}", *flags).r.values


@pytest.mark.parametrize("dtype", ["bool", "i1", "u2", "i8", "f2", "f4", "f8"])
def test_along_axes_in_blocks_and_in_windows(dtype):
    rng = np.random.default_rng(3)
    values = rng.integers(0, 2 if dtype == "bool" else 5, (12, 7, 9)).astype(dtype)
    if values.dtype.kind == "f":
        values *= rng.choice([-1, 1], values.shape).astype(dtype)
        values[rng.random(values.shape) < 0.05] = np.nan
    stored((5, 3, 4), v=values)
    wide = values.astype("f8")
    for name, skips in [("mode", False), ("nanmode", True)]:
        got = computed(f"{name}(v, axis='t')")
        np.testing.assert_array_equal(got, mode(wide, 0, skips))
        assert got.dtype == dtype or values.dtype.kind == "f"
        np.testing.assert_array_equal(
            computed(f"{name}(v, axis='t', every=4)"), mode(wide.reshape(3, 4, 7, 9), 1, skips)
        )
    windows = np.lib.stride_tricks.sliding_window_view(wide, 3, axis=0)
    got = computed("mode(v, axis='t', window=3)")
    assert np.isnan(got[:2]).all()
    np.testing.assert_array_equal(got[2:], mode(windows, -1))


@pytest.mark.parametrize("distinct", [7, 20_000])
@pytest.mark.parametrize("flags", [[], ["--max-memory", "64MiB"]], ids=["roomy", "tight"])
def test_millions_of_members(distinct, flags):
    rng = np.random.default_rng(distinct)
    values, labels = rng.integers(0, distinct, (3000, 3000)).astype("i4"), rng.geometric(0.3, (3000, 3000)).astype("u1")
    stored((300, 300), v=values, label=labels)
    assert computed("mode(v)", *flags) == np.bincount(values.ravel()).argmax()
    want = [np.bincount(values[labels == label]).argmax() for label in np.unique(labels)]
    np.testing.assert_array_equal(computed("mode(v, by=label)", *flags), want)


def test_integers_that_floats_would_merge_are_refused():
    stored((3,), v=np.array([2**60, 2**60 + 1, 2**60 + 2, 5, 5]))
    assert "2^53" in fail("in.zarr", "out.zarr", "--expr", "r=mode(v)", status=DATA_AT_FAULT)
