"""Inputs that drifted are repaired before they meet, joins run along several dimensions, and flags agree."""

import itertools
import json

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from maps import write_tiff
from series import days, netcdf
from stores import files, load
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read, succeed, write


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_names_and_units_that_drifted(tmp_path):
    netcdf(tmp_path / "d0.nc", days(0, 2))
    drifted = days(2, 3)
    drifted.t.attrs["units"] = "deg K?"
    drifted.rename(t="temp", time="valid_time", lat="latitude").to_netcdf("d1.nc")
    repairs = ["--in-rename", "temp=t,valid_time=time,latitude=lat", "--in-attr", "t@units=K"]
    assert not convert("d*.nc", "out", "--concat", "time", *repairs)["warnings"][1:]
    xr.testing.assert_equal(load("out"), days(0, 5))
    assert load("out").t.units == "K"
    convert("d0.nc", "grown", "--append", "time", *repairs)
    convert("d1.nc", "grown", "--append", "time", *repairs)
    xr.testing.assert_equal(load("grown"), days(0, 5))


def test_repaired_attributes_decide_what_values_mean():
    stored = np.array([100, -9, 300], "i2")
    time = ("time", [0, 1, 60], {"units": "days"})
    xr.Dataset({"v": ("time", stored, {"scale_factor": 10.0})}, {"time": time}).to_netcdf("in.nc")
    edits = ["v@scale_factor=0.5", "v@_FillValue=-9", "time@units=days since 2000-01-01", "time@calendar=360_day"]
    repairs = [f"--in-attr={edit}" for edit in edits]
    convert("in.nc", "out", *repairs, "--expr", "r=v + month(time)")
    assert_array_equal(read("out/r"), [51, np.nan, 153])
    assert json.loads(succeed("in.nc", "-", "--in-attr", "v@scale_factor=", "--expr", "v")) == stored.tolist()
    assert "no input has" in convert("in.nc", "copy", "--in-attr", "w@units=K")["warnings"][0]


def test_a_single_array_and_a_raster_are_repaired():
    write("array", np.array([273.15, 283.15]))
    assert_allclose(json.loads(succeed("array", "-", "--in-attr", "units=K", "--expr", "to_units(a, 'degC')")), [0, 10])
    write_tiff("in.tif", np.array([[1, 2]], "u1"))
    for target in ["", "band_data@"]:
        edits = [f"--in-attr={target}{edit}" for edit in ["units=m", "scale_factor=0.5"]]
        assert json.loads(succeed("in.tif", "-", *edits, "--expr", "sum(to_units(a, 'mm'))")) == 1500


@pytest.mark.parametrize("seed", range(4))
def test_a_join_along_several_dimensions(seed):
    rng = np.random.default_rng(seed)
    coords = {"member": [1, 2, 3], "time": xr.date_range("2020", periods=6), "level": [1000.0, 850, 500, 300]}
    whole = xr.Dataset({"v": (("member", "time", "level", "x"), rng.random((3, 6, 4, 2)))}, coords)
    cuts = {"member": [0, 1, 2] if seed % 2 else [slice(0, 1), slice(1, 3)], "time": [slice(0, 4), slice(4, 6)]}
    if seed > 1:
        cuts["level"] = [slice(0, 2), slice(2, 4)]
    pieces = list(itertools.product(*cuts.values()))
    for number, piece in zip(rng.permutation(len(pieces)), pieces, strict=True):
        whole.isel(dict(zip(cuts, piece, strict=True))).to_netcdf(f"p{number}.nc")
    convert("p*.nc", "out", "--concat", ",".join(cuts))
    xr.testing.assert_equal(load("out"), whole)
    fail(
        *[f"p{number}.nc" for number in range(1, len(pieces))], "less", "--concat", ",".join(cuts), status=DATA_AT_FAULT
    )


def test_out_may_be_one_of_the_joined_inputs(tmp_path):
    convert(netcdf(tmp_path / "late.nc", days(3, 2)), "out")
    convert(netcdf(tmp_path / "early.nc", days(0, 3)), "out", "out", "--concat", "time", "--overwrite")
    xr.testing.assert_equal(load("out"), days(0, 5))


def test_var_keeps_variables_beside_results(tmp_path):
    data = days(0, 3).assign(other=lambda own: own.t * 2)
    netcdf(tmp_path / "in.nc", data)
    convert("in.nc", "out", "--var", "*", "--expr", "t=to_units(t, 'degC')", "--expr", "twice=t * 2")
    got = load("out")
    assert set(got) == {"t", "height", "other", "twice"} and got.t.units == "degC" and got.title == "days"
    xr.testing.assert_allclose(got.t, data.t - 273.15)
    xr.testing.assert_identical(got.other, data.other)
    convert("in.nc", "some", "--var", "height", "--expr", "sum=t + other")
    assert set(load("some")) == {"height", "sum"}
    fail("in.nc", "bad", "--var", "other", "--expr", "mean=mean(t, every=2, axis='time')", status=COMMAND_AT_FAULT)


def test_var_prints_as_expr_does(tmp_path):
    netcdf(tmp_path / "in.nc", days(0, 2))
    for flags in ([], ["--sel", "lat=20,lon=3"]):
        assert succeed("in.nc", "-", "--var", "t", *flags) == succeed("in.nc", "-", "--expr", "t", *flags)


def test_labels_take_units_and_are_no_positions():
    plev = ("plev", [100000.0, 85000, 50000], {"units": "Pa"})
    xr.Dataset(
        {"u": ("plev", [1.0, 2, 3]), "v": ("level", [4.0, 5, 6])}, {"plev": plev, "level": [1, 2, 500]}
    ).to_netcdf("in.nc")
    for labels, want in {"plev=500hPa": 3, "plev=85kPa": 2, "plev=900hPa..400mbar": [2, 3]}.items():
        assert json.loads(succeed("in.nc", "-", "--expr", "u", "--sel", labels)) == want
    fail("in.nc", "-", "--expr", "u", "--sel", "plev=500m", status=COMMAND_AT_FAULT)
    assert 'level="500"' in fail("in.nc", "-", "--expr", "v[level=500]", status=COMMAND_AT_FAULT)
    assert json.loads(succeed("in.nc", "-", "--expr", "v[level='500']")) == 6


def test_percentiles_rescale_each_band():
    values = np.random.default_rng(0).random((3, 30, 40)).astype("f4") * np.array([1, 50, 4000], "f4")[:, None, None]
    convert(write_tiff("in.tif", values), "out.tif", "--rescale", "p2:p98", "--dtype", "u8")
    low, high = np.percentile(values.astype("f8"), [2, 98], axis=(1, 2), keepdims=True)
    with rasterio.open("out.tif") as file:
        assert_allclose(file.read(), np.clip((values - low) / (high - low), 0, 1) * 255, atol=1.6)


@pytest.mark.parametrize("flags", [["p2:p98"], ["0:4000"], ["p2:p98", "--nodata", 0], ["p2:p98", "--nodata", 255]])
def test_rescaling_keeps_what_alpha_hides(flags):
    values = np.random.default_rng(0).integers(1, 4000, (4, 30, 40), "u2")
    values[3] = np.where(values[3] < 1000, 0, 65535)
    convert(
        write_tiff("in.tif", values, photometric="RGB", alpha="YES"), "out.tif", "--dtype", "u8", "--rescale", *flags
    )
    with rasterio.open("out.tif") as file:
        assert_array_equal(file.dataset_mask() > 0, values[3] > 0)
        assert file.nodata is not None or set(file.read(4).flat) == {0, 255}


def test_another_channel_is_not_appended():
    for name in "AB":
        tifffile.imwrite(f"{name}.ome.tif", np.ones((4, 4), "u2"), metadata={"axes": "YX", "Channel": {"Name": [name]}})
    convert("A.ome.tif", "out", "--concat", "t", "--append", "t")
    before = files("out")
    assert "their channel" in fail("B.ome.tif", "out", "--concat", "t", "--append", "t", status=DATA_AT_FAULT)
    assert files("out") == before
