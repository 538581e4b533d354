"""Runs that write to one dataset in a bucket at once, and what a killed one leaves."""

import contextlib
import subprocess
import threading

from series import assert_holds, bucket, days, netcdf
from support import BINARY, DATA_AT_FAULT, convert, fail

STORE = "s3://bucket/out.zarr"


@contextlib.contextmanager
def stalled(proxy, env, *args):
    """A run that waits at its first write of a chunk for as long as the block lasts."""
    has_arrived, may_go = threading.Event(), threading.Event()

    def wait(request):
        if request.method == "PUT" and "/c/" in request.path and not has_arrived.is_set():
            has_arrived.set()
            may_go.wait(60)

    proxy.fault = wait
    with subprocess.Popen([BINARY, "--quiet", *map(str, args)], env=env) as process:
        try:
            assert has_arrived.wait(60)
            yield process
        finally:
            may_go.set()


def test_an_append_and_a_run_on_one_variable_exclude_each_other(tmp_path):
    old, new = netcdf(tmp_path / "old.nc", days(0, 6)), netcdf(tmp_path / "new.nc", days(6, 4))
    (tmp_path / "bucket").mkdir()
    with bucket(tmp_path) as (proxy, env):
        convert(old, STORE, env=env)
        with stalled(proxy, env, new, STORE, "--append", "time") as append:
            assert "another run" in fail(f"{STORE}/t", f"{STORE}/u", status=DATA_AT_FAULT, env=env)
        assert append.returncode == 0
        assert_holds(tmp_path / "bucket/out.zarr", days(0, 10))
        later = netcdf(tmp_path / "later.nc", days(10, 2))
        with stalled(proxy, env, f"{STORE}/t", f"{STORE}/u") as member:
            assert "another run" in fail(later, STORE, "--append", "time", status=DATA_AT_FAULT, env=env)
            convert(f"{STORE}/t", f"{STORE}/w", env=env)
        assert member.returncode == 0
    assert not [path for path in (tmp_path / "bucket").rglob("*") if ".zarr-convert" in path.parts and path.is_file()]


def test_the_next_append_removes_what_a_killed_one_left_in_tmpdir(tmp_path):
    old, new = netcdf(tmp_path / "old.nc", days(0, 6)), netcdf(tmp_path / "new.nc", days(6, 4))
    (tmp_path / "bucket").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    with bucket(tmp_path) as (proxy, env):
        env = env | {"TMPDIR": str(temporary)}
        convert(old, STORE, env=env)
        with stalled(proxy, env, new, STORE, "--append", "time") as append:
            append.kill()
        assert len(list(temporary.iterdir())) == 1
        convert(new, STORE, "--append", "time", env=env)
    assert list(temporary.iterdir()) == []
    assert_holds(tmp_path / "bucket/out.zarr", days(0, 10))
