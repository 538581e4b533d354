"""Spellings of a unit of time, against xarray."""

import numpy as np
import pytest
import xarray as xr

from support import succeed

CLOCKS = [
    "3:4:5 +530", "03:04:05 -600", "03:04:05+5", "03:04:05 +0100 UTC", "03:04:05 UT", "03:04:05 EST", "03:04:05 (UTC)",
    "03:04:05Z+00:00", "T 03:04:05", "03:04:05:00", "03:04:05 PM", "12:00 AM", "03:04:05 local time", "03h", "00 UTC",
    "03:04:05 +01:00:00", "03:04:05,0", "00:00:00 0:00", "-06:00", "UTC",
]  # fmt: skip
DATES = [
    "2000-1-2", "2000.01.02", "2000 1 2 3:4:5", "01-01-2000", "13/2/2000", "02-Jan-2000", "2000-Jan-02", "Jan 2 2000",
    "January 2, 2000", "2 January 2000 03:04", "+2000-01-02", "'2000-01-02'", "2000-01-02:03:04:05", "2000-01-02-03:04:05",
    "2000-01-02, 03:04:05", "20000102 030405",
]  # fmt: skip
UNITS = [f"hours since 2000-01-02 {clock}" for clock in CLOCKS] + [f"days since {date}" for date in DATES]
UNITS += [f"{start} 2000-01-02" for start in ["days\tsince", "Days  since ", "millisecs since", "microsec since"]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("units", "calendar"), [(units, "standard") for units in UNITS] + [("common_years since 2000-01-02", "noleap")]
)
def test_a_time_is_found_where_xarray_has_it(tmp_path, units, calendar):
    times = ("time", [0, 1000, 2000] if "common" not in units else [0, 1, 2], {"units": units, "calendar": calendar})
    dataset = xr.Dataset({"v": ("time", np.arange(3))}, {"time": times})
    dataset.to_netcdf(tmp_path / "in.nc")
    label = xr.decode_cf(dataset).indexes["time"][1].strftime("%Y-%m-%dT%H:%M:%S.%f")
    assert succeed(tmp_path / "in.nc", "-", "--sel", f"time={label}", "--expr", "max(v)").strip() == "1"
