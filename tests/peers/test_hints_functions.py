"""The hints of errors about functions along an axis, units and classes work."""

import contextlib

import numpy as np
import pytest
import xarray as xr

from hints import cases, follow


@pytest.fixture(scope="module", autouse=True)
def inputs(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("hints")):
        dims, ones = ("time", "plev", "lat", "lon"), np.ones((4, 2, 3, 3))
        coords = {"time": xr.date_range("2020", periods=5)[[0, 1, 2, 4]], "lat": [1.0, 2, 3], "lon": [4.0, 5, 6]}
        coords["plev"] = ("plev", [850.0, 500], {"units": "hPa"})
        variables = {"t": (dims, ones, {"units": "K"}), "bare": (dims, ones), "big": (dims, ones.astype("i8"))}
        variables |= {
            "rain": (dims, ones, {"units": "kg m-2"}),
            "goal": ((), 60000.0, {"units": "Pa"}),
            "point": ((), 1),
        }
        xr.Dataset(variables, coords).to_netcdf("in.nc")
        with open("places.csv", "w") as file:
            file.write("lon,lat\n5,2\n")
        yield


@cases("""
in.nc - --expr 'gaussian(t, 1)'
  ! name them, as in …
  ~ 1) => 1, …)
in.nc - --expr 'gradient(t)'
  ! name it with axis=
  ~ (t) => (t, axis="lat")
in.nc - --expr 'trend(t, axis=(2, 3))'
  ! name it with axis=
  ~ (2, 3) => 2
in.nc - --expr 'nanmean(t, window="2 days")'
  ! as with …
  ~ ") => ", …)
in.nc - --expr 'nanmean(t, window="1 month", min_count=1)'
  ! write "30 days" or the like
  ~ 1 month => 30 days
in.nc - --expr 'interp(t, plev, goal, axis="plev")'
  ! to_units converts them
  ~ goal => to_units(goal, "hPa")
in.nc - --expr 'to_units(bare, "degC")'
  ! as with --in-attr NAME@units=K
  + --in-attr bare@units=K -> -272.15
in.nc - --expr 'to_units(t * t, "degC")'
  ! convert its operands, and then compute
  ~ to_units(t * t, "degC") => to_units(t, "degC") ** 2
in.nc out --expr 'r=to_units(rain, "mm")'
  ! convert within one of those, and give --attr the other
  ~ "mm")' => "kg m-2")' --attr r@units=mm
in.nc - --expr 'to_units(sum(t), "degC")'
  ! of a sum, convert the terms; of an input, say which with --in-attr 'NAME@units_metadata=temperature: difference'
  ~ to_units(sum(t), "degC") => sum(to_units(t, "degC"))
  + --in-attr 't@units_metadata=temperature: difference' -> 72
in.nc - --expr 'lookup(big, {2: 3})'
  ! add it to the table, or give default=nan
  ~ {2 => {1
  ~ }) => }, default=nan)
in.nc - --expr 't[plev=500]'
  ! write … for the label
  ~ plev=500 => …
in.nc out --var t --sel plev=[850,501]
  ! zarr-convert …
  > … && --info out -> 4x2x3x3
in.nc out --points places.csv
  ! give it another with --in-rename point=NAME
  + --in-rename point=spot
""")
def test_functions(case):
    follow(case)
