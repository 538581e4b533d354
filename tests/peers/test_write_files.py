"""A file for each label, parts, kills, full disks, budgets and buckets, for the formats of one file."""

import os
import random
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from buckets import new_bucket
from exports import cube, opened, table, validate_cog
from stores import files, save
from support import BINARY, COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, run

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]
ENDINGS = ["nc", "tif", "ome.tif", "npy", "csv"]


@pytest.fixture
def data(in_own_folder):
    data = cube()
    data["u"] = data.t * 2
    data.to_zarr("in.zarr")
    return data


def test_a_format_of_a_date_gathers_times(data):
    report = convert("in.zarr", "out/{time:%Y}/{var}.nc")
    assert report["files"] == [f"out/{year}/{name}.nc" for name in "tu" for year in (2020, 2021)]
    assert sorted(files("out")) == sorted(name[4:] for name in report["files"])
    xr.testing.assert_identical(opened("out/2021/u.nc"), data[["u"]].sel(time="2021"))


def test_each_format_has_a_file_for_each_day(data):
    for ending in ENDINGS:
        convert("in.zarr", f"{{time:%y%b%d_%j}}.{ending}", "--expr", "d=t - mean(t, axis='time')")
    expected, name = (data.t - data.t.mean("time", skipna=False)).sel(time="2021-01-02"), "21Jan02_002"
    north_up = rasterio.open(f"{name}.tif").read(1)[::-1]
    for got in [
        opened(f"{name}.nc").d[0],
        north_up,
        np.load(f"{name}.npy"),
        table(f"{name}.csv").d.values.reshape(6, 8),
    ]:
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_a_label_never_leaves_the_folder():
    labels = ["../up", "/root", "..", "a\\b", "", ".hidden"]
    convert(save("in.zarr", {"v": ("site", np.arange(6))}, coords={"site": labels}), "out/{site}/v.csv")
    assert sorted(os.listdir()) == ["in.zarr", "out"]
    assert sorted(table(f"out/{name}").v[0] for name in files("out")) == list(range(6))


@pytest.mark.parametrize(
    ("out", "saying"),
    [
        ("*.nc", "{time}"),
        ("{level}.nc", '"time"'),
        ("{time:%Q}.nc", "%Y"),
        ("{time}.zarr", ".nc"),
        ("{lat}.tif", "rows and columns"),
        ("{time}/../a.nc", "must be a name"),
        ("out.parquet", "--format zarr"),
        ("out.H5", "--format zarr"),
    ],
)
def test_names_that_cannot_be_written(data, out, saying):
    assert saying in fail("in.zarr", out, status=COMMAND_AT_FAULT)
    assert os.listdir() == ["in.zarr"]


def test_labels_that_would_share_a_name():
    cube(times=40).to_zarr("in.zarr")
    assert "both be written" in fail("in.zarr", "{time:%d}.nc", status=COMMAND_AT_FAULT)
    save("sites.zarr", {"v": ("site", [1, 2])}, coords={"site": ["a/b", "a:b"]})
    assert "both be written" in fail("sites.zarr", "{site}.csv", status=COMMAND_AT_FAULT)


def test_format_overrides_the_ending(data):
    convert("in.zarr", "store.nc", "--format", "zarr")
    convert("store.nc", "plain", "--format", "NetCDF")
    xr.testing.assert_identical(opened("plain"), data)
    assert "--format zarr" in fail("in.zarr", "store.nc", "--overwrite", status=COMMAND_AT_FAULT)


def test_only_a_file_of_the_format_is_replaced(data):
    Path("notes.tif").write_text("notes")
    assert "never replaced" in fail("in.zarr", "notes.tif", "--overwrite", status=COMMAND_AT_FAULT)
    convert("in.zarr", "out.tif")
    Path("out.tif.aux.xml").write_text("<PAMDataset><GeoTransform>0,1,0,0,0,1</GeoTransform></PAMDataset>")
    assert "--overwrite" in fail("in.zarr", "out.tif", status=COMMAND_AT_FAULT)
    convert("in.zarr", "out.tif", "--overwrite")
    assert rasterio.open("out.tif").res == (0.25, 0.5)


def test_a_file_may_replace_its_input_but_a_pattern_may_not(data):
    data.to_netcdf("t.nc")
    convert("t.nc", "t.nc", "--each", "a * 2", "--overwrite")
    assert_array_equal(opened("t.nc").t, data.u)
    assert "input" in fail("t.nc", "{var}.nc", "--overwrite", status=COMMAND_AT_FAULT)


def test_parts_write_whole_files(data):
    command = ["in.zarr", "out/{var}_{time}.tif"]
    convert("in.zarr", "whole/{var}_{time}.tif")
    shares = [convert(*command, "--part", f"{part}/3")["files"] for part in (2, 0)]
    assert "not finished" in fail(*command, "--finalize", status=DATA_AT_FAULT)
    shares.append(convert(*command, "--part", "1/3")["files"])
    assert sorted(map(len, shares)) == [3, 3, 4]
    assert "files" not in convert(*command, "--part", "1/3", "--resume")
    convert(*command, "--finalize")
    assert files("out") == files("whole")


def test_resume_keeps_only_files_that_are_still_right(data):
    command = ["in.zarr", "out/{time}.nc"]
    (first, second, _) = convert(*command, "--part", "0/2")["files"]
    os.remove(second)
    assert len(convert(*command, "--resume")["files"]) == 3
    convert(*command, "--part", "0/2", "--overwrite")
    zarr.open_array("in.zarr/t")[0] = 1
    assert len(convert(*command, "--resume", "--overwrite")["files"]) == 5
    assert (opened(first).t == 1).all() and len(files("out")) == 5


@pytest.mark.parametrize("out", ["out.nc", "out.tif", "out.csv", "{time}.tif"])
def test_a_kill_leaves_the_old_file_or_the_whole_new_one(out, tmp_path):
    cube(times=3, rows=200, columns=300).to_zarr("in.zarr")
    (temporary := tmp_path / "tmp").mkdir()
    command, env = [BINARY, "in.zarr", f"o/{out}", "--overwrite", "-q"], os.environ | {"TMPDIR": str(temporary)}
    start = time.monotonic()
    subprocess.run(command, check=True)
    seconds, new, rng, kills = time.monotonic() - start, files("o"), random.Random(0), 0
    convert("in.zarr", f"o/{out}", "--overwrite", "--each", "a + 1")
    old = files("o")
    while kills < 25:
        for name, content in old.items():
            Path("o", name).write_bytes(content)
        process = subprocess.Popen(command, env=env)
        time.sleep(rng.uniform(0, seconds))
        process.kill()
        kills += process.wait() != 0
        assert all(Path("o", name).read_bytes() in (old[name], new[name]) for name in new)
        subprocess.run(command, check=True, env=env)
        assert sorted(os.listdir("o")) == sorted(new) and files("o") == new and not os.listdir(temporary)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("has_room_for_chunks", [False, True])
def test_a_full_disk_keeps_the_old_file(ending, has_room_for_chunks, tiny_disk, tmp_path):
    cube(times=2, rows=200, columns=300).to_zarr("in.zarr")
    out = tiny_disk / f"out.{ending}"
    convert("in.zarr", out, "--select", "lat=:2,lon=:2")
    old, flags = files(tiny_disk), ["--temp-dir", tmp_path] * has_room_for_chunks
    said = fail("in.zarr", out, "--overwrite", *flags, status=DATA_AT_FAULT)
    assert "No space left" in said and len(said.splitlines()) == 1
    assert files(tiny_disk) == old and os.listdir(tiny_disk) == [out.name]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "in.zarr"
    data = cube(times=1, rows=100, columns=100).isel(lat=[0] * 8000, lon=[0] * 10_000, missing_dims="raise")
    data = data.assign_coords(lat=np.linspace(60, 40, 8000), lon=np.linspace(0, 20, 10_000))
    data.t[:] += np.arange(10_000, dtype="f4")
    data.to_zarr(path, encoding={"t": {"chunks": (1, 100, 10_000)}})
    return path


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_budget_holds(large, ending):
    flags = ["--select", "lat=:300"] if ending == "csv" else []
    assert convert(large, f"out.{ending}", "--max-memory", "64MiB", *flags)["memory"]["peak"] <= 64 << 20


def test_files_go_to_a_bucket_whole(tmp_path):
    cube(times=4, rows=900, columns=1000).to_zarr("in.zarr")
    with new_bucket(tmp_path / "server") as bucket:
        for ending in ENDINGS[:4]:
            convert("in.zarr", f"out.{ending}")
            bucket.convert("in.zarr", bucket.url(f"o/out.{ending}"), "--verify")
            assert (bucket / f"o/out.{ending}").read_bytes() == Path(f"out.{ending}").read_bytes()
        validate_cog(bucket / "o/out.tif")
        command, old = ["in.zarr", bucket.url("o/out.nc"), "--each", "a + 1"], files(bucket / "o")
        assert "--overwrite" in bucket.fail(*command, status=COMMAND_AT_FAULT)
        bucket.proxy.fault = lambda request: 403 if "partNumber=2" in request.target else None
        assert run(*command, "--overwrite", env=bucket.env).returncode == DATA_AT_FAULT
        assert files(bucket / "o") == old and len(old) == 4
        bucket.heal()
        for flags in (["--part", "0/2"], ["--part", "1/2"], ["--finalize"]):
            bucket.convert("in.zarr", bucket.url("days/{time:%d}.nc"), *flags)
        assert sorted(files(bucket / "days")) == ["01.nc", "02.nc", "30.nc", "31.nc"]


def test_the_next_run_aborts_a_killed_upload(tmp_path):
    cube(times=6, rows=900, columns=1000).to_zarr("in.zarr")
    (temporary := tmp_path / "tmp").mkdir()
    with new_bucket(tmp_path / "server") as bucket:
        command, env = ["in.zarr", bucket.url("o/out.nc")], bucket.env | {"TMPDIR": str(temporary)}
        process = subprocess.Popen([BINARY, *command], env=env)
        bucket.proxy.fault = lambda request: (process.kill() or 500) if "partNumber=2" in request.target else None
        assert process.wait() < 0 and not (bucket / "o/out.nc").exists()
        bucket.heal()
        convert(*command, env=env)
        assert len(bucket.asked("DELETE", "uploadId=")) == 1
        assert list(files(bucket / "o")) == ["out.nc"] and not os.listdir(temporary)


@pytest.mark.parametrize("out", ["o.nc", "o.tif", "o.ome.tif", "o.csv", "o.npy", "{time:%Y}.nc"])
@pytest.mark.parametrize("flags", [[], ["--each", "a * 2"]])
def test_the_preview_is_that_of_a_store(out, flags):
    cube().to_netcdf("in.nc")
    convert("in.nc", "store.zarr", "--preview", "store.png", *flags)
    convert("in.nc", out, "--preview", "file.png", *flags)
    assert Path("file.png").read_bytes() == Path("store.png").read_bytes()


def test_no_ending_of_another_format_becomes_a_store():
    cube().to_netcdf("in.nc")
    for name, magic in [("o.cdf", b"\x89HDF"), ("o.geotiff", b"II*\0")]:
        convert("in.nc", name)
        assert Path(name).read_bytes().startswith(magic)
    assert "- prints JSON" in fail("in.nc", "o.json", status=COMMAND_AT_FAULT)
