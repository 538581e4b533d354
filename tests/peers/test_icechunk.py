"""Icechunk as IN and as OUT, against its Python package: version 1 here, and version 2 in a later Python."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import icechunk
import numpy as np
import pytest
import xarray as xr

from buckets import new_bucket
from support import BINARY, COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, run

pytestmark = pytest.mark.usefixtures("in_own_folder")
TOTAL = 499500


@pytest.fixture(params=[1, 2])
def peer(request):
    python = sys.executable if request.param == 1 else os.environ["GEOZARR_PYTHON"]

    def call(action, folder="repo"):
        done = subprocess.run(
            [python, Path(__file__).with_name("icechunk_peer.py"), action, folder], capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout.splitlines()[-1])

    return call


def total(source, *flags):
    return convert(source, "-", "--expr", "sum(a)", *flags)["result"]


def days(start, count):
    times = xr.date_range("2020-01-01", periods=start + count)[start:]
    values = np.arange(start, start + count)[:, None, None] + np.random.default_rng(0).random((30, 40))
    data = xr.Dataset({"v": (("time", "y", "x"), values)}, {"time": times})
    data.to_netcdf(f"{start}.nc", encoding={"time": {"units": "days since 2020-01-01"}})
    return data


def opened(folder="repo", **options):
    repository = icechunk.Repository.open(icechunk.local_filesystem_storage(str(folder)))
    return xr.open_zarr(repository.readonly_session("main").store, consolidated=False, **options).load()


def test_branches_tags_and_virtual_chunks_are_read(peer):
    first = peer("make")
    sums = [total(f"repo{reference}/v") for reference in ["", "@main", "@dev", "@v1", f"@{first}"]]
    assert sums == [2 * TOTAL, 2 * TOTAL, -TOTAL, TOTAL, TOTAL]
    assert "no branch, tag or snapshot" in fail("repo@v2", "out.zarr", status=DATA_AT_FAULT)
    assert f"--follow {Path('raw').absolute()}" in fail("repo", "out.zarr", status=COMMAND_AT_FAULT)
    assert convert("repo/g/virtual", "-", "--follow", "raw")["result"] == [10, 11, 12, 13, 7, 7, 7, 7]
    os.utime("raw/bytes", (time.time() + 60,) * 2)
    assert "has changed" in fail("repo", "out.zarr", "--follow", "raw", status=DATA_AT_FAULT)


def test_commits_to_a_repository_of_icechunks_own(peer):
    peer("make")
    convert("repo/v", "repo/new/half", "--expr", "a/2")
    assert peer("read")["added"] == ["/new/half"]
    convert("repo@v1/v", "repo/new", "--expr", "half=a", "--append", "t")
    assert "--overwrite" in fail("repo/v", "repo/v", status=COMMAND_AT_FAULT)
    convert("repo/v", "repo/v", "--expr", "a+1", "--overwrite")
    convert("repo/v", "repo@dev/copy")
    assert "no branch" in fail("repo/v", "repo@v1/copy", status=COMMAND_AT_FAULT)
    peer("add")
    found = peer("read")
    assert found["sums"] == {"v": 2 * TOTAL + 1001, "new/half": 2 * TOTAL + 1} and len(found["messages"]) == 7
    assert (total("repo@dev/copy"), total("repo/g/virtual", "--follow", "raw")) == (2 * TOTAL + 1000, 74)


@pytest.mark.parametrize("layout", [[], ["--chunks", "time=2,y=16", "--shards", "time=4"]])
def test_a_new_repository_grows_by_one_commit_for_each_run(peer, layout):
    parts = [days(0, 3), days(3, 2), days(5, 4)]
    for start in [0, 3, 3, 5]:
        convert(f"{start}.nc", "repo", "--format", "icechunk", "--append", "time", *layout)
    xr.testing.assert_equal(opened(), xr.concat(parts, "time"))
    assert len(peer("read")["messages"]) == 4
    assert sorted(os.listdir("repo")) == ["chunks", "manifests", "refs", "snapshots", "transactions"]
    peer("add")
    assert convert("repo/v", "-", "--select", "0,0,0")["result"] == parts[0].v[0, 0, 0] + 1


def test_parts_make_one_commit():
    data, command = days(0, 8), ["0.nc", "a.icechunk", "--chunks", "time=1"]
    for part in ["0/2", "1/2"]:
        convert(*command, "--part", part)
    convert(*command, "--finalize")
    xr.testing.assert_equal(opened("a.icechunk"), data)


def test_finalize_keeps_a_commit_made_after_the_parts():
    days(0, 8)
    convert("0.nc", "a.icechunk")
    for part in ["0/2", "1/2"]:
        convert("0.nc", "a.icechunk", "--overwrite", "--part", part)
    convert("0.nc/v", "a.icechunk/w")
    assert "another commit has changed /w" in fail(
        "0.nc", "a.icechunk", "--overwrite", "--finalize", status=DATA_AT_FAULT
    )
    assert "w" in opened("a.icechunk")


def test_icechunk_finds_nodes_whose_names_sort_around_a_slash():
    data, names = days(0, 2), ["era5", "era5-land", "era5.1", "era5_x", "era50"]
    for name in names:
        convert("0.nc", f"a.icechunk/{name}")
    for name in names:
        xr.testing.assert_equal(opened("a.icechunk", group=name), data)


def test_runs_at_once_take_turns_in_a_bucket_that_ignores_conditions(tmp_path):
    data = days(0, 2)
    with new_bucket(tmp_path / "server") as bucket:
        runs = [subprocess.Popen([BINARY, "0.nc", bucket.url(f"a.icechunk/g{n}")], env=bucket.env) for n in range(4)]
        assert [process.wait() for process in runs] == [0] * 4
        for number in range(4):
            xr.testing.assert_equal(opened(bucket / "a.icechunk", group=f"g{number}"), data)


def test_only_an_empty_place_becomes_a_repository():
    days(0, 1)
    convert("0.nc", "plain.zarr")
    flags = ["--format", "icechunk", "--overwrite"]
    assert "is not an Icechunk repository" in fail("0.nc", "plain.zarr", *flags, status=COMMAND_AT_FAULT)
    assert "inside the Zarr group" in fail("0.nc", "plain.zarr/a.icechunk", status=COMMAND_AT_FAULT)
    assert "v3" in fail("0.nc", "new", *flags, "--zarr-format", 2, status=COMMAND_AT_FAULT)


def test_after_a_kill_the_branch_is_where_it_was_or_whole():
    old, new = days(0, 2), days(2, 400)
    command = [BINARY, "2.nc", "a.icechunk", "--overwrite", "--chunks", "time=1,y=10", "--resume"]
    convert("0.nc", "a.icechunk")
    for sign in [
        lambda: any(Path("a.icechunk").glob(".staging*/*/v/c")),
        lambda: len(os.listdir("a.icechunk/chunks")) > 50,
    ]:
        process = subprocess.Popen(command)
        while process.poll() is None and not sign():
            pass
        process.kill()
        process.wait()
        assert (found := opened("a.icechunk")).equals(old) or found.equals(new)
    subprocess.run(command, check=True)
    xr.testing.assert_equal(opened("a.icechunk"), new)


def test_of_runs_at_once_no_commit_is_lost():
    data = days(0, 4)
    runs = [subprocess.Popen([BINARY, "0.nc", f"a.icechunk/g{number}", "-q"]) for number in range(8)]
    assert [process.wait() for process in runs] == [0] * 8
    for number in range(8):
        xr.testing.assert_equal(opened("a.icechunk", group=f"g{number}"), data)


def test_in_a_bucket_a_commit_that_came_first_is_kept(tmp_path):
    first, second = days(0, 3), days(3, 2)
    with new_bucket(tmp_path / "server") as bucket:
        out = bucket.url("a.icechunk")
        bucket.convert("0.nc", f"{out}/series")

        def interrupted_by(*command):
            """Runs an append, and `command` just before it looks at the branch to commit."""
            once = threading.Lock()

            def fault(request):
                if request.method == "PUT" and "/manifests/" in request.path and once.acquire(blocking=False):
                    bucket.convert(*command)

            bucket.proxy.fault = fault
            return run("3.nc", f"{out}/series", "--append", "time", env=bucket.env)

        done = interrupted_by("0.nc", f"{out}/series/w", "--expr", "v*2")
        assert done.returncode == DATA_AT_FAULT and "another commit has changed /series/w" in done.stderr
        assert "w" in opened(bucket / "a.icechunk", group="series")
        bucket.convert("0.nc", f"{out}/series", "--overwrite")
        assert interrupted_by("0.nc", f"{out}/other").returncode == 0
        assert bucket.asked("PUT", "ref.json")[-1].headers["If-Match"]
        xr.testing.assert_equal(opened(bucket / "a.icechunk", group="series"), xr.concat([first, second], "time"))
        assert bucket.convert(f"{out}/other/v", "-", "--expr", "max(a)")["result"] == first.v.max()
        assert not [path for path in (bucket / "a.icechunk").glob("staging*/**/*") if path.is_file()]
        assert bucket.metadata.requests == []
