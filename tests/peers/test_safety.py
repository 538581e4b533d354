"""Real kills, full disks, limits and damaged stores."""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr

from support import BINARY

KILLS = int(os.environ.get("ZARR_CONVERT_KILLS", "200"))


def run(*args, limits=(), **options):
    def limit():
        for kind, value in limits:
            resource.setrlimit(kind, (value, value))

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([BINARY, *map(str, args)], text=True, timeout=60, preexec_fn=limit, **options)


def succeed(*args, **options):
    done = run(*args, **options)
    assert done.returncode == 0, done.stderr
    return done


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(1, 4000, shape, dtype="u2")


@pytest.fixture
def store(tmp_path):
    zarr.create_array(tmp_path / "in", data=noise((64, 64)), chunks=(8, 8))
    return tmp_path / "in"


def kill_case(kind, folder):
    """Writes the input, and gives the arguments and the output's name."""
    if kind == "staged":
        zarr.create_array(folder / "in", data=noise((60, 200, 200)), chunks=(1, 200, 200), compressors=None)
        args = ["in", "out", "--chunks", "60,50,50", "--dtype", "f32", "--max-memory"]
        suggested = int(re.search(r"--max-memory (\d+)MiB", run(*args, "1KiB", cwd=folder).stderr)[1])
        # A suggested budget has 12 MiB for resident code, which a pass would take rather than spill.
        args.append(f"{suggested - 12}MiB")
        assert "stage" in succeed(*args, "--dry-run", cwd=folder).stdout
        return args, "out"
    if kind == "group":
        for name in ("in", "out"):
            group = zarr.open_group(folder / name, mode="w")
            for n in range(3):
                group.create_array(f"v{n}", data=noise((300, 400), n + len(name)), chunks=(100, 100))
        return ["in", "out", "--dtype", "f64", "--codec", "gzip:6", "--overwrite"], "out"
    zarr.create_array(folder / "in", data=noise((600, 800)), chunks=(100, 100))
    if kind == "in place":
        return ["in", "in", "--expr", "a*2", "--codec", "gzip:6", "--overwrite"], "in"
    return ["in", "out", "--dtype", "f32", "--codec", "gzip:6", "--shards", "200,200"], "out"


@pytest.mark.parametrize("kind", ["cast", "staged", "group", "in place"])
def test_a_kill_leaves_old_or_new_and_resume_gives_the_unbroken_bytes(kind, tmp_path):
    start, work = tmp_path / "start", tmp_path / "work"
    args, out = kill_case(kind, start)
    shutil.copytree(start, work)
    seconds = json.loads(succeed(*args, "--json", cwd=work).stdout)["seconds"]["wall"]
    old, new, end = files(start / out), files(work / out), files(work)
    moments, killed = random.Random(kind), 0
    while killed < KILLS // 4:
        shutil.rmtree(work)
        shutil.copytree(start, work)
        with subprocess.Popen([BINARY, *args, "--quiet"], cwd=work) as process:
            time.sleep(moments.uniform(0, seconds * 1.1))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        if process.returncode == 0:
            seconds *= 0.9
        killed += process.returncode != 0
        found = files(work / out)
        assert found in (old, new)
        # Once the commit record is gone, the run is complete in all but its exit.
        if found != new or (work / f".{out}.zarr-convert-commit").exists():
            succeed(*args, "--resume", cwd=work)
            assert files(work) == end


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_the_run_and_resume_does_only_the_rest(stop, tmp_path):
    values = noise((2400, 2000))
    zarr.create_array(tmp_path / "in", data=values, chunks=(100, 500), compressors=None)
    args = ["in", "out", "--dtype", "f32", "--codec", "zstd:7", "--threads", "1"]
    with subprocess.Popen([BINARY, *args], cwd=tmp_path) as process:
        while process.poll() is None and not (tmp_path / ".out.zarr-convert/journal/whole.json").exists():
            time.sleep(0.002)
        process.send_signal(stop)
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert not (tmp_path / "out").exists()
    report = json.loads(succeed(*args, "--resume", "--json", cwd=tmp_path).stdout)
    assert 0 < report["bytes"]["read"] < values.nbytes
    assert report["arrays"][0]["chunks_written"] == 96
    assert np.array_equal(zarr.open_array(tmp_path / "out")[...], values)


def test_a_full_disk_keeps_the_old_data_and_resumes(store, tiny_disk):
    zarr.create_array(tiny_disk / "out", data=np.arange(3))
    old, args = files(tiny_disk / "out"), [store, tiny_disk / "out", "--dtype", "f32", "--overwrite"]
    done = run(*args)
    assert done.returncode == 1 and "No space left" in done.stderr
    assert files(tiny_disk / "out") == old
    subprocess.run(["mount", "-o", "remount,size=4m", tiny_disk], check=True)
    succeed(*args, "--resume")
    assert np.array_equal(zarr.open_array(tiny_disk / "out")[...], noise((64, 64)))


def test_a_read_only_folder_is_named(store, tiny_disk):
    subprocess.run(["mount", "-o", "remount,ro", tiny_disk], check=True)
    done = run(store, tiny_disk / "out")
    assert done.returncode == 1 and "Read-only" in done.stderr and "disk/out" in done.stderr


@pytest.mark.parametrize("limit", [(resource.RLIMIT_NOFILE, n) for n in (4, 5, 6, 16)] + [(resource.RLIMIT_FSIZE, 99)])
def test_a_low_limit_gives_a_right_result_or_its_name(limit, store, tmp_path):
    done = run(store, tmp_path / "out", "--dtype", "f32", "--shards", "16,16", "--threads", 4, limits=[limit])
    if done.returncode == 0 or limit[1] == 16:
        assert np.array_equal(zarr.open_array(tmp_path / "out")[...], noise((64, 64)))
    else:
        assert done.returncode == 1 and ("Too many open files" in done.stderr or "too large" in done.stderr)
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["bands", "stages"])
def test_a_large_rechunk_needs_few_open_files(kind, tmp_path):
    values = np.random.default_rng(1).integers(0, 99, (600, 200, 200), dtype="i2")
    inputs = [tmp_path / name for name in "abc"]
    for depth, path in enumerate(inputs, 1):
        zarr.create_array(path, data=values, chunks=(depth, 200, 200), compressors=None)
    flags = ["600,40,40", "--codec", "blosc:lz4"] if kind == "bands" else ["600,5,10", "--max-memory", "18MiB"]
    args = [*inputs, tmp_path / "out", "--expr", "a+b+c", "--threads", 2, "--chunks", *flags]
    passes = json.loads(run(*args, "--dry-run", "--json").stdout)["passes"]
    assert passes[0]["tile"][0] < 600 and len(passes) == (1 if kind == "bands" else 4)
    done = run(*args, limits=[(resource.RLIMIT_NOFILE, 16)])
    assert done.returncode == 0, done.stderr
    assert np.array_equal(zarr.open_array(tmp_path / "out")[...], 3 * values)


def test_a_closed_stdout_is_an_error_only_where_it_was_needed(store, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(store, "-", stdout=writer)
    assert done.returncode == 1 and "stdout" in done.stderr
    assert run(store, tmp_path / "out", stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    assert np.array_equal(zarr.open_array(tmp_path / "out")[...], noise((64, 64)))


GIB = [(resource.RLIMIT_AS, 1 << 30)]
CHECKED = ["gzip", "zlib", "bz2", "lzma", "crc32c", "adler32", "fletcher32", "zstd+checksum"]
UNCHECKED = ["none", "zstd", "lz4", "blosc:lz4", "blosc:zstd", "blosc:blosclz", "blosc:zlib"]


def codec_named(name):
    if name.startswith("blosc"):
        return numcodecs.Blosc(name.split(":")[1])
    if name == "zstd+checksum":
        return numcodecs.Zstd(checksum=True)
    return None if name == "none" else numcodecs.get_codec({"id": name})


@pytest.mark.parametrize("name", CHECKED + UNCHECKED)
def test_a_damaged_chunk_is_an_error_that_names_its_key(name, tmp_path):
    codec, values = codec_named(name), noise((2, 4000)) // 500 + 1
    zarr.create_array(tmp_path / "in", data=values, chunks=(1, 4000), compressors=codec, zarr_format=2)
    chunk = tmp_path / "in/1.0"
    good, larger = chunk.read_bytes(), np.zeros(500_000, "u2")
    flipped = bytearray(good)
    flipped[len(good) // 2] ^= 4
    damages = [b"", good[:-1], good[: len(good) // 2], bytes(codec.encode(larger) if codec else larger.data), None]
    for damage in [*damages, flipped]:
        chunk.write_bytes(good if damage is None else damage)
        if damage is None:
            os.truncate(chunk, 8 << 30)
        for flags in (["--dtype", "f32"], []):
            done = run(tmp_path / "in", tmp_path / "out", "--overwrite", *flags, limits=GIB)
            unseen = damage is flipped and name in UNCHECKED and done.returncode == 0
            assert unseen or (done.returncode == 1 and "in/1.0" in done.stderr and "bug" not in done.stderr), done


@pytest.mark.parametrize("where", ["empty", "short", "index"])
def test_a_damaged_shard_is_an_error_that_names_its_key(where, tmp_path):
    zarr.create_array(tmp_path / "in", data=noise((8, 8)), chunks=(2, 2), shards=(4, 8))
    shard = tmp_path / "in/c/1/0"
    good = shard.read_bytes()
    shard.write_bytes({"empty": b"", "short": good[9:], "index": good[:-20] + b"\xff" + good[-19:]}[where])
    done = run(tmp_path / "in", tmp_path / "out", "--dtype", "f32", limits=GIB)
    assert done.returncode == 1 and "in/c/1/0" in done.stderr


@pytest.mark.parametrize(
    "shape, chunks",
    [([2**62, 4], [1, 1]), ([2**40, 2**20], [1, 1]), ([2**20] * 2, [2**20] * 2), ([4, 4], [2**40, 2**20]),
     ([4, 4], [0, 1]), ([-1, 4], [1, 1]), ([1] * 33, [1] * 33), ([2**64, 1], [1, 1]), ([4, 4], [2]),
     ([4, 4], [30000, 30000])],
)  # fmt: skip
def test_absurd_shapes_are_refused_at_once(shape, chunks, store, tmp_path):
    document = json.loads((store / "zarr.json").read_text())
    document["shape"], document["chunk_grid"]["configuration"]["chunk_shape"] = shape, chunks
    (store / "zarr.json").write_text(json.dumps(document))
    done = run(store, tmp_path / "out", "--dtype", "f32", limits=GIB)
    assert done.returncode == 1 and "bug" not in done.stderr, done.stderr


@pytest.mark.parametrize("text", ["", "{", "[]", '{"zarr_format": 3}', "[" * 100_000, None])
def test_damaged_metadata_is_an_error_that_names_its_key(text, store, tmp_path):
    (store / "zarr.json").write_text(text or "")
    if text is None:
        os.truncate(store / "zarr.json", (256 << 20) + 1)
    done = run(store, tmp_path / "out", limits=GIB)
    assert done.returncode == 1 and "in/zarr.json" in done.stderr


def test_groups_nest_64_deep_and_no_deeper(tmp_path):
    zarr.open_group(tmp_path / "in", mode="w").create_group("/".join("g" * 64))
    succeed(tmp_path / "in", tmp_path / "out")
    zarr.open_group(tmp_path / "in").create_group("/".join("g" * 65))
    done = run(tmp_path / "in", tmp_path / "deeper")
    assert done.returncode == 1 and "64 deep" in done.stderr


@pytest.mark.parametrize("version", [2, 3])
def test_windows_text_odd_paths_and_stray_files_change_nothing(version, tmp_path):
    group = zarr.open_group(tmp_path / "clean", mode="w", zarr_format=version, attributes={"title": "été"})
    group.create_array("v", data=noise((8, 8)), chunks=(4, 4))
    messy = shutil.copytree(tmp_path / "clean", tmp_path / "données (copie) [1].zarr")
    for path in [messy, *messy.rglob("*")]:
        if path.is_dir():
            for stray in (".DS_Store", "Thumbs.db", "._0", "._zarr.json"):
                (path / stray).write_bytes(b"\0\5\x16\7")
        elif path.name == "zarr.json" or path.name.startswith(".z"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    for n, flags in enumerate([["--dtype", "f32"], []]):
        succeed(tmp_path / "clean", tmp_path / f"want{n}", *flags)
        succeed(messy, tmp_path / f"résultat [{n}]", *flags)
        assert files(tmp_path / f"résultat [{n}]") == files(tmp_path / f"want{n}")
    assert succeed("-i", f"x={messy}/v[0]", "-", "--expr", "sum(x)").stdout == f"{noise((8, 8))[0].sum()}\n"
