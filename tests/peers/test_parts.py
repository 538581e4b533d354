"""Any number of parts, in any order and with repeats, gives the bytes of one run."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr

from support import DATA_AT_FAULT, assert_same, convert, fail, read, write

CUBE = np.random.default_rng(0).normal(280, 10, (12, 20, 30)).astype("float32")
CUBE[3:9, :10] = np.nan

JOBS = {
    "cast": ["group/t", "--dtype", "u8", "--nodata", "0", "--out-of-range", "clamp"],
    "copy": ["group/t"],
    "shards": ["group/t", "--shards", "6,20,20", "--codec", "zstd:1"],
    "expressions": ["group", "--expr", "c=t-273.15", "--expr", "row=t[0]*2"],
    "reduction": ["group", "--expr", "nanmean(t, axis='time')"],
    "scalar": ["group", "--expr", "nansum(t)"],
    "anomaly": ["group", "--expr", "t - nanmean(t, axis='time')"],
    "group": ["group", "--dtype", "f64", "--zarr-format", "2", "--chunks", "time=-1,y=7"],
    "packing": ["group", "--dtype", "i16", "--pack", "auto"],
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    variables = {"t": (("time", "y", "x"), CUBE), "height": (("y", "x"), CUBE[0])}
    dataset = xr.Dataset(
        variables, coords={"y": np.arange(20.0), "label": ("time", np.array(list("abcdefghijkl"), object))}
    )
    dataset.to_zarr(folder / "group", encoding={"t": {"chunks": (3, 10, 10), "fill_value": np.nan}})
    return folder


def objects(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def in_parts(count, *args):
    """Runs the parts shuffled, three at a time and some twice, and gives the report of --finalize."""
    chance = random.Random(count)
    order = [*range(count), *chance.choices(range(count), k=2)]
    chance.shuffle(order)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: convert(*args, "--part", f"{n}/{count}", "--threads", 1 + n % 2), order))
    return convert(*args, "--finalize")


@pytest.mark.parametrize("job", JOBS)
def test_parts_give_the_bytes_and_counts_of_one_run(inputs, tmp_path, job):
    source, *flags = JOBS[job]
    whole = convert(inputs / source, tmp_path / "whole", *flags)
    for count in (1, 3, 13):
        report = in_parts(count, inputs / source, tmp_path / f"in-{count}", *flags)
        assert objects(tmp_path / f"in-{count}") == objects(tmp_path / "whole")
        for key in ("chunks_written", "chunks_skipped", "clamped", "nodata", "max_error"):
            assert [array.get(key) for array in report["arrays"]] == [array.get(key) for array in whole["arrays"]], key
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in-1", "in-13", "in-3", "whole"]


def test_a_staged_rechunk_runs_in_parts(tmp_path):
    values = np.random.default_rng(1).integers(0, 16, (64, 512, 512), dtype="uint16")
    write(tmp_path / "in", values, chunks=(1, 512, 512))
    job = [tmp_path / "in", tmp_path / "out", "--chunks", "64,32,64", "--codec", "none", "--max-memory", "16MiB"]
    assert "stage" in [one["kind"] for one in convert(*job, "--dry-run")["passes"]]
    in_parts(3, *job)
    assert_same(read(tmp_path / "out"), values)


def test_finalize_names_the_missing_parts_and_nothing_opens(inputs, tmp_path):
    job = [inputs / "group/t", tmp_path / "out", "--dtype", "f64"]
    assert "no part" in fail(*job, "--finalize", status=DATA_AT_FAULT)
    for part in ("0/5", "2/5", "4/5"):
        convert(*job, "--part", part)
    assert "missing --part 1/5, 3/5" in fail(*job, "--finalize", status=DATA_AT_FAULT)
    with pytest.raises(FileNotFoundError):
        zarr.open(tmp_path / "out", mode="r")
    assert "another command" in fail(*job, "--keepbits", 5, "--finalize", status=DATA_AT_FAULT)
    for part in ("3/5", "1/5"):
        convert(*job, "--part", part)
    convert(*job, "--finalize")
    assert_same(read(tmp_path / "out"), CUBE.astype("float64"))


def test_a_finished_part_is_not_done_again_with_resume(tmp_path):
    job = [write(tmp_path / "in", CUBE, chunks=(6, 20, 30)), tmp_path / "out", "--dtype", "f64", "--resume"]
    assert [convert(*job, "--part", "0/2")["bytes"]["read"] > 0 for _ in range(2)] == [True, False]


def test_finalize_notices_a_changed_input_and_a_lost_object(tmp_path):
    job = [write(tmp_path / "in", CUBE, chunks=(6, 20, 30)), tmp_path / "out", "--dtype", "f64"]
    convert(*job, "--part", "0/1")
    zarr.open_array(tmp_path / "in")[0, 0, 0] = 1
    assert "has changed" in fail(*job, "--finalize", status=DATA_AT_FAULT)
    convert(*job, "--part", "0/1")
    next(tmp_path.glob(".out.zarr-convert/*/c/1/0/0")).unlink()
    assert "missing or damaged" in fail(*job, "--finalize", status=DATA_AT_FAULT)
    convert(*job, "--part", "0/1", "--resume")
    convert(*job, "--finalize")
    assert_same(read(tmp_path / "out"), read(tmp_path / "in").astype("float64"))
