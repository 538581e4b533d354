"""pandas reads our CSV back bit for bit, and NumPy our .npy."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from exports import cube, table
from stores import FIXTURES, save
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, read, succeed, write

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u4", "i8", "u8", "bool"])
def test_any_bits_read_back(dtype):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 400_000, "u1").view(dtype)
    if dtype == "f4":
        values[:4] = [7.038531e-26, -0.0, np.inf, 1e-45]
    convert(write("in.zarr", values, chunks=(7001,), dims=["n"]), "out.csv")
    got = table("out.csv")
    assert_array_equal(got.n, np.arange(len(values)))
    assert_same(got["data"].to_numpy().astype(dtype), values)


def test_rows_are_those_of_xarray():
    data = cube(times=30, rows=40, columns=50).assign_coords(height=2.0)
    data["land"] = data.t[1].T.reset_coords(drop=True) > 280
    data["area"] = data.lat * data.lon
    data.set_coords("area").to_zarr("in.zarr", encoding={"t": {"chunks": (30, 7, 9)}})
    convert("in.zarr", "out.csv")
    got = table("out.csv", parse_dates=["time"], dtype={"t": "f4"})
    assert list(got.columns[:3]) == ["time", "lat", "lon"] and list(got.columns[-2:]) == ["land", "t"]
    pd.testing.assert_frame_equal(
        got, data.to_dataframe().reset_index()[got.columns], check_dtype=False, check_exact=True
    )
    assert succeed("in.zarr", "-", "--format", "csv") == Path("out.csv").read_text()


def test_values_are_physical_and_missing_ones_empty():
    big = 2**60 + 1
    variables = {
        "packed": (
            "n",
            np.int16([1, -9, 500]),
            {"scale_factor": 0.25, "add_offset": 1, "missing_value": -9, "valid_max": 99},
        ),
        "wide": ("n", np.int64([big, 3, -1]), {"missing_value": -1, "ancillary_variables": "mask"}),
        "mask": ("n", np.uint8([1, 0, 1]), {"flag_values": [0, 1], "flag_meanings": "nodata valid"}),
    }
    assert succeed(save("in.zarr", variables), "-", "--format", "csv") == f"n,packed,wide\n0,1.25,{big}\n1,,\n2,,\n"


@pytest.mark.parametrize("step", ["1D", "6h", "250ms", "1ns"])
def test_times_have_one_format(step):
    times = pd.date_range("1999-12-31", periods=6, freq=step, unit="ns")
    convert(save("in.zarr", {"v": ("time", np.arange(6))}, coords={"time": times}), "out.csv")
    assert_array_equal(pd.to_datetime(table("out.csv").time), times)


def test_other_calendars_and_computed_times():
    times = xr.date_range("2001-02-29", periods=3, calendar="360_day", use_cftime=True)
    source = save("in.zarr", {"v": ("time", [1.0, 3, 2])}, coords={"time": times})
    assert succeed(source, "-", "--format", "csv").split()[1:] == ["2001-02-29,1.0", "2001-02-30,3.0", "2001-03-01,2.0"]
    assert succeed(source, "-", "--format", "csv", "--expr", "peak=idxmax(v, axis='time')") == "peak\n2001-02-30\n"


def test_text_stays_text():
    names = ["=1+1", "+a", "-b", "@c", "\t=d", 'e,"f"\ng', "-5", "Zürich"]
    convert(save("in.zarr", {"=v": ("site", np.arange(8))}, coords={"site": names}), "out.csv")
    got = table("out.csv")
    assert list(got.columns) == ["site", "'=v"]
    assert got.site.tolist() == [f"'{name}" for name in names[:5]] + names[5:]


def test_labels_of_other_sources():
    convert(FIXTURES / "files/cells.ome.tif", "out.csv", "--each", "mean(a, axis=('y', 'x'))")
    assert {"DAPI", "GFP"} <= set(table("out.csv").c)
    xr.Dataset({"v": ("site", [1, 2])}, {"site": [b"ab", b"c"]}).to_netcdf("in.nc", format="NETCDF3_CLASSIC")
    assert table(io.StringIO(succeed("in.nc", "-", "--format", "csv"))).site.tolist() == ["ab", "c"]


def test_what_is_no_table_is_refused():
    save("in.zarr", {"a": ("x", [1]), "b": ("y", [2])})
    assert "{var}" in fail("in.zarr", "out.csv", status=COMMAND_AT_FAULT)
    write("small.zarr", np.ones(10_001, "u1"))
    assert "10^8" in fail("small.zarr", "out.csv", "--expr", "a[:, None] * a", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("dtype", ["bool", "i1", "u2", "i8", "f2", "f8", "c8", "M8[s]", "U3", "S2"])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 500, 700)])
def test_npy_has_the_bits(dtype, shape):
    values = np.random.default_rng(0).integers(0, 90, shape).astype(dtype)
    convert(write("in.zarr", values, chunks=tuple(max(1, n // 3) for n in shape)), "out.npy", "--verify")
    got = np.load("out.npy")
    assert (got.dtype, got.shape, got.tobytes()) == (values.dtype, shape, values.tobytes())


@pytest.mark.parametrize(
    ("attrs", "flags", "expected"),
    [
        ({}, [], np.float32([1, np.nan])),
        ({"scale_factor": 0.5}, [], np.float64([0.5, np.nan])),
        ({"scale_factor": 0.5}, ["--dtype", "f32"], np.float32([0.5, np.nan])),
        ({"scale_factor": 0.5}, ["--raw"], np.int16([1, -9])),
        ({}, ["--nodata", "-1"], np.int16([1, -1])),
    ],
)
def test_npy_has_no_marker_that_was_not_asked_for(attrs, flags, expected):
    convert(write("in.zarr", np.int16([1, -9]), attributes={"_FillValue": -9} | attrs), "out.npy", *flags)
    assert_same(np.load("out.npy"), expected)


def test_npy_refuses_what_it_could_not_describe():
    write("in.zarr", np.int16([1, -9]), attributes={"_FillValue": -9})
    assert "--nodata" in fail("in.zarr", "out.npy", "--dtype", "i32", status=DATA_AT_FAULT)
    assert "--unpack" in fail("in.zarr", "out.npy", "--dtype", "u8", "--pack", "auto", status=COMMAND_AT_FAULT)
    assert "{var}" in fail(save("two.zarr", {"a": ("x", [1]), "b": ("x", [2])}), "out.npy", status=COMMAND_AT_FAULT)


def test_counts_of_time_say_their_unit():
    months = ("time", [0, 1], {"units": "months since 2000-01-01"})
    variables = {"lag": ("time", [1.5, 2], {"units": "days"}), "wait": ("time", pd.to_timedelta(["6h", None]))}
    xr.Dataset(variables, {"time": months}).to_netcdf("in.nc")
    lines = succeed("in.nc", "-", "--format", "csv").splitlines()
    assert lines == ["time (months since 2000-01-01),lag (days),wait", "0,1.5,PT21600S", "1,2.0,"]


@pytest.mark.parametrize(("flags", "hidden"), [([], np.nan), (["--nodata", 9], 9), (["--raw"], 1)])
def test_npy_hides_what_alpha_hides(flags, hidden):
    pixels = np.uint8([[[1, 2]]] * 3 + [[[0, 255]]])
    colours = {"color_interpretation": ["red", "green", "blue", "alpha"]}
    convert(write("in.zarr", pixels, dims=["band", "y", "x"], attributes=colours), "out.npy", *flags)
    assert_array_equal(np.load("out.npy"), [[[hidden, 2]]] * 3 + [[[0, 255]]])


@pytest.mark.parametrize(("flags", "dtype"), [([], "f8"), (["--dtype", "f32"], "f4"), (["--unpack"], "f8")])
def test_nodata_stands_among_the_physical_values_of_npy(flags, dtype):
    packed = {"scale_factor": 0.5, "add_offset": 10, "missing_value": -9, "valid_max": 99}
    convert(write("in.zarr", np.int16([1, -9, 500]), dims=["n"], attributes=packed), "out.npy", "--nodata", -1, *flags)
    assert_same(np.load("out.npy"), np.array([10.5, -1, -1], dtype))
    write("taken.zarr", np.int16([-22]), dims=["n"], attributes=packed)
    assert "--nodata" in fail("taken.zarr", "taken.npy", "--nodata", -1, *flags, status=DATA_AT_FAULT)


@pytest.mark.parametrize("ending", ["npy", "csv"])
def test_each_hint_for_an_image_with_labels_works(ending):
    image = FIXTURES / "image.ome.zarr"
    said = fail(image, f"out.{ending}", status=COMMAND_AT_FAULT)
    assert all(hint in said for hint in ["--drop labels,", "{var} in OUT", "IN/0"]) and "--var" not in said
    convert(image, f"dropped.{ending}", "--drop", "labels")
    convert(image, f"{{var}}.{ending}")
    for path, name in [("0", "0"), ("labels/nuclei/0", "labels_nuclei")]:
        convert(image / path, f"alone.{ending}", "--overwrite")
        for file in [f"{name}.{ending}", f"alone.{ending}"]:
            got = np.load(file) if ending == "npy" else table(file).iloc[:, -1]
            assert_array_equal(np.ravel(got), read(image / path).ravel())
