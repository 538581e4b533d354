"""What results mean: their attributes, their missing values, and other writers' habits."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from servers import Server
from stores import load, node, save
from support import BINARY, COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read, succeed, write

KELVIN = {"units": "K", "long_name": "air", "cell_methods": "height: point", "GRIB_units": "K", "source": "model"}


@pytest.fixture(scope="module")
def weather(tmp_path_factory):
    variables = {
        "t": ("time", [np.nan, 280.0, 290], KELVIN),
        "u": ("time", [1.0, 2, 3], KELVIN | {"long_name": "other", "source": "gauge"}),
        "qa": ("time", np.array([255, 8, 4], "u1"), {"_FillValue": 255, "units": "1"}),
        "rio": ("time", np.array([1, 8, 4], "u1"), {"scale_factor": 1.0, "add_offset": 0.0}),
        "packed": ("time", np.array([1, 8, 4], "u1"), {"scale_factor": 0.5, "units": "m"}),
        "kind": ("time", np.array([9, 1, 2], "u1"), {"_FillValue": 9, "flag_values": [1, 2]}),
    }
    return save(tmp_path_factory.mktemp("weather") / "in", variables)


def temperature(kind):
    return {"units_metadata": f"temperature: {kind}"}


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("t[1:]", {"units": "K", "long_name": "air", "cell_methods": "height: point", "source": "model"}),
        (
            "where(qa & 8, nan, t)",
            {"units": "K", "long_name": "air", "cell_methods": "height: point", "source": "model"},
        ),
        ("maximum(t, u)", {"units": "K", "cell_methods": "height: point"}),
        (
            "nanmean(t)",
            {"units": "K", "long_name": "air", "cell_methods": "height: point time: mean", "source": "model"},
        ),
        (
            "sum(t)",
            {"units": "K", "cell_methods": "height: point time: sum", "source": "model"} | temperature("unknown"),
        ),
        ("max(t - 273.15)", {"cell_methods": "time: maximum", "source": "model"}),
        ("t - u", {"units": "K"} | temperature("difference")),
        ("where(t > 0, 1, 0)", {"source": "model"}),
        ("raw(packed)", {}),
    ],
)
def test_a_result_has_only_attributes_that_are_true(expression, expected, weather, tmp_path):
    convert(weather, tmp_path / "out", "--expr", f"r={expression}")
    assert load(tmp_path / "out").r.attrs == expected


@pytest.mark.parametrize(
    "expression, values",
    [
        ("t > 285", [np.nan, 0, 1]),
        ("u > 1", [0, 1, 1]),
        ("where(t > 285, t, nan)", [np.nan, np.nan, 290]),
        ("where(t > 285, t, 0)", [np.nan, 0, 290]),
        ("where(isnan(t), nan, t > 285)", [np.nan, 0, 1]),
        ("(t > 285) & isfinite(t)", [0, 0, 1]),
        ("(t > 285) | (u < 2)", [1, 0, 1]),
        ("t == t", [0, 1, 1]),
        ("nanmean(t > 285)", 1 / 2),
        ("count_nonzero(t)", 2),
        ("(qa & 8) == 0", [np.nan, 0, 1]),
        ("(qa[1:] >> 3) & 1", [1, 0]),
        ("raw(qa) & 8", [8, 8, 0]),
        ("rio & 8", [0, 8, 0]),
        ("kind == 1", [np.nan, 1, 0]),
        ("where(kind == 9, nan, kind)", [np.nan, 1, 2]),
    ],
)
def test_missing_values_never_become_answers(expression, values, weather, tmp_path):
    convert(weather, tmp_path / "out", "--expr", f"r={expression}", "--dtype", "f32")
    assert_array_equal(json.loads(succeed(weather, "-", "--expr", expression)), values)
    assert_array_equal(load(tmp_path / "out").r, values)


def test_bits_of_packed_values_need_raw(weather):
    assert "raw(" in fail(weather, "-", "--expr", "packed & 8", status=COMMAND_AT_FAULT)
    fail(weather, "-", "--expr", "raw(packed + 1)", status=COMMAND_AT_FAULT)


def test_only_gdal_means_its_fill_value_as_a_marker(tmp_path):
    values, by_gdal = np.uint16([[0, 0], [2, 4]]), {"_CRS": {"url": "http://www.opengis.net/def/crs/EPSG/0/32633"}}
    for name, attributes, mean in [("gdal", by_gdal, 3), ("geozarr", {"proj:code": "EPSG:32633"}, 1.5)]:
        given = write(tmp_path / name, values, fill_value=0, attributes=attributes)
        assert convert(given, "-", "--expr", "nanmean(a)")["result"] == mean


def test_named_results_that_nothing_uses_are_all_printed(weather):
    flags = ["--expr", "low=min(u)", "--expr", "span=max(u)-low", "--expr", "all=u"]
    assert json.loads(succeed(weather, "-", *flags)) == {"span": 2, "all": [1, 2, 3]}
    report = convert(weather, "-", *flags)
    assert (report["results"], report["result"]) == ({"span": 2, "all": [1, 2, 3]}, [1, 2, 3])


def test_a_store_that_netcdf_c_wrote(tmp_path):
    values = np.ma.masked_equal(np.arange(24, dtype="f4").reshape(4, 6), 7)
    with netCDF4.Dataset(f"file://{tmp_path}/in#mode=nczarr,file", "w") as file:
        file.createDimension("y", 4)
        file.createDimension("x", 6)
        file.createVariable("v", "f4", ("y", "x"), fill_value=-999)[...] = values
    assert (
        convert(tmp_path / "in", "-", "--expr", "nanmean(v, axis='y')")["result"]
        == values.mean(0).astype("f4").tolist()
    )
    convert(tmp_path / "in", tmp_path / "out", "--select", "x=1:4")
    with netCDF4.Dataset(f"file://{tmp_path}/out#mode=zarr,file") as file:
        assert file["v"].dimensions == ("y", "x")
        assert_array_equal(file["v"][...].filled(-999), values[:, 1:4].filled(-999))
    assert np.isnan(load(tmp_path / "out").v[1, 0])
    fail(tmp_path / "out/v", tmp_path / "in/v", "--overwrite", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("place", ["group", "array", "codec"])
def test_an_unknown_extension_is_an_error_unless_it_is_optional(place, tmp_path):
    source = save(tmp_path / "in", {"v": ("x", [1, 2])})
    file = source / ("zarr.json" if place == "group" else "v/zarr.json")
    document = json.loads(file.read_text())
    for must_understand in [True, False]:
        extension = {"name": "unheard_of", "must_understand": must_understand}
        change = {"codecs": [*document["codecs"], extension]} if place == "codec" else {"unheard_of": extension}
        file.write_text(json.dumps(document | change))
        if must_understand:
            assert "unheard_of" in fail(source, tmp_path / "out", status=DATA_AT_FAULT)
    convert(source, tmp_path / "out")
    assert read(tmp_path / "out/v").tolist() == [1, 2]


@pytest.mark.parametrize("version", [2, 3])
def test_large_attributes_come_back_whole_within_the_budget(version, tmp_path):
    attributes = {"zeros": [0] * 500_000, "rows": [{"é": n, "a\nb": [1.5]} for n in range(50_000)], "small": [1]}
    write(tmp_path / "in", [1, 2], attributes=attributes, zarr_format=version)
    report = convert(tmp_path / "in", tmp_path / "out", "--dtype", "f32", "--max-memory", "160MiB")
    assert node(tmp_path / "out").attrs.asdict() == attributes
    assert report["memory"]["peak"] <= report["memory"]["planned"]


def test_a_signal_ends_a_run_that_waits_on_a_server(tmp_path):
    with Server(lambda request: time.sleep(20)) as server:
        process = subprocess.Popen([BINARY, f"{server.url}/in", tmp_path / "out"], stderr=subprocess.DEVNULL)
        while not server.requests:
            time.sleep(0.01)
        process.terminate()
        assert process.wait(timeout=10) == 128 + signal.SIGTERM


def test_a_thousand_kills_in_place_never_apply_it_twice():
    rng, values = np.random.default_rng(1), np.arange(1, 9, dtype="f4")
    # A run in place syncs its file system, which in memory costs nothing.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        original = write(Path(folder, "original"), values, compressors=None)
        place = Path(folder, "work/a.zarr")
        command = [BINARY, place, place, "--expr", "a*2", "--overwrite", "--quiet"]
        spans, recovered = [], 0
        for turn in range(1005):
            shutil.copytree(original, place)
            process, start = subprocess.Popen(command), time.perf_counter()
            if turn >= 5:
                time.sleep(rng.uniform(0.3, 1.1) * min(spans))
                process.kill()
            process.wait()
            spans += [time.perf_counter() - start] * (turn < 5)
            has_trace, is_old = len(os.listdir(place.parent)) > 1, (place / "c/0").read_bytes() == values.tobytes()
            if has_trace or is_old:
                subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
            recovered += has_trace
            assert (place / "c/0").read_bytes() == (2 * values).tobytes() and os.listdir(place.parent) == ["a.zarr"]
            shutil.rmtree(place.parent)
        assert recovered > 0 and zarr.open_array(original)[0] == 1
