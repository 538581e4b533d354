"""Time and peak memory under a 24 MiB budget, on an array 20 times as large and on one 200 times.

usage: growth.py BINARY FOLDER

FOLDER needs 8 GiB of disk. Each figure is the median of five runs.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import BloscCodec

STEPS, SIDE, FIELDS = 504, 500, 7
TRANSPOSE = ["--chunks", "-1,10,10"]
# The flags, and the axis along which the array grows.
CASES = {
    "Cast": (["--dtype", "f64"], 1),
    "Expression": (["--expr", "a * a + a[::-1]"], 1),
    "Reduction": (["--expr", "sum(a, axis=0)", "--chunks", "250,250"], 1),
    "One shard": (["--shards", "-1", "--dtype", "i32"], 1),
    "Transpose": (TRANSPOSE, 1),
    "Transpose, with chunks ten times as long": (TRANSPOSE, 0),
}


def cube(path: Path, steps: int, fields: int) -> Path:
    """Time steps of `fields` chunks each. A few chunks repeat, as links, so that it is quick to make."""
    shape, codec = (steps, fields * SIDE, SIDE), BloscCodec(cname="lz4", shuffle="shuffle")
    array = zarr.create_array(path, shape=shape, chunks=(1, SIDE, SIDE), dtype="f4", compressors=codec)
    array[:FIELDS, :SIDE] = np.random.default_rng(1).integers(0, 200, (FIELDS, SIDE, SIDE))
    for step, field in itertools.product(range(steps), range(fields)):
        if step >= FIELDS or field > 0:
            shutil.copytree(path / f"c/{step % FIELDS}/0", path / f"c/{step}/{field}", copy_function=os.link)
    return path


def measure(binary: str, source: Path, flags: list[str]) -> tuple[float, float]:
    """Seconds and peak MiB. What earlier runs left to write is on the disk first."""
    out = source.with_name("out")
    os.sync()
    start = time.perf_counter()
    command = ["/usr/bin/time", "-f", "%M", binary, str(source), str(out), *flags, "--max-memory", "24MiB", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    shutil.rmtree(out)
    return seconds, int(done.stderr.split()[-1]) / 1024


def main() -> None:
    binary, place = sys.argv[1:]
    print("| Job | 20 times | 200 times | Ratio | Peak MiB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=place) as folder:
        small = cube(Path(folder, "small"), STEPS, 1)
        large = [cube(Path(folder, "long"), 10 * STEPS, 1), cube(Path(folder, "wide"), STEPS, 10)]
        for name, (flags, axis) in CASES.items():
            runs = [(*measure(binary, small, flags), *measure(binary, large[axis], flags)) for _ in range(5)]
            short, low, long, high = map(statistics.median, zip(*runs, strict=True))
            print(f"| {name} | {short:.2f} s | {long:.2f} s | {long / short:.1f} | {low:.1f}, {high:.1f} |", flush=True)


if __name__ == "__main__":
    main()
