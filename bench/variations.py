"""Time zarr-convert against itself: order, packing, start-up, and growth with the array's size.

usage: variations.py BINARY [FOLDER]

The growth case needs 12 GiB of disk in FOLDER, and is left out without one. All else runs in /dev/shm.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, TransposeCodec

BINARY = sys.argv[1]


def medians(folder: Path, cases: dict[str, list[str]], runs: int = 5) -> dict[str, float]:
    """The cases take turns. Each writes to `out` in the folder."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(runs):
        for name, args in cases.items():
            shutil.rmtree(folder / "out", ignore_errors=True)
            start = time.perf_counter()
            subprocess.run([os.path.abspath(BINARY), *args, "--quiet"], cwd=folder, check=True)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(found) for name, found in times.items()}


def beside_the_first(times: dict[str, float]) -> None:
    (base, seconds), *others = times.items()
    for name, own in others:
        print(f"| {name} | {own:.3f} s | {own / seconds:.2f} times {base} |", flush=True)


def small_cases(folder: Path) -> None:
    values = np.random.default_rng(1).uniform(1, 7, (4096, 8192)).astype("f4")
    orders: dict[str, Any] = {"c": [], "f": [TransposeCodec(order=(1, 0))]}
    for order, filters in orders.items():
        for copy in "12":
            zarr.create_array(
                folder / (order + copy), data=values, chunks=(1024, 1024), filters=filters, compressors=None
            )
    operands = {"C order": ["c1", "c2"], "Both operands in F order": ["f1", "f2"], "One of each order": ["c1", "f2"]}
    beside_the_first(
        medians(folder, {name: [*pair, "out", "--expr", "(a-b)/(a+b)"] for name, pair in operands.items()})
    )
    targets = ["float16", "int8 --pack scale=0.1", "int8 --pack auto", "int4 --pack scale=1", "float8_e4m3fn"]
    beside_the_first(medians(folder, {f"`--dtype {to}`": ["c1", "out", "--dtype", *to.split()] for to in targets}))
    zarr.create_array(folder / "one", data=values[:256, :256], chunks=(256, 256))
    seconds = medians(folder, {"one": ["one", "out", "--dtype", "f64"]}, runs=31)["one"]
    print(f"| One zstd chunk of 256 x 256, start to exit | {seconds * 1000:.1f} ms | |", flush=True)


def transpose(folder: Path, steps: int) -> tuple[float, float]:
    """Seconds and peak MiB to turn time steps into time series under 24 MiB. Seven fields repeat, as links."""
    path, codec = folder / f"cube{steps}", BloscCodec(cname="lz4", shuffle="shuffle")
    cube = zarr.create_array(path, shape=(steps, 500, 500), chunks=(1, 500, 500), dtype="f4", compressors=codec)
    cube[:7] = np.random.default_rng(1).integers(0, 200, (7, 500, 500))
    for step in range(7, steps):
        shutil.copytree(path / f"c/{step % 7}", path / f"c/{step}", copy_function=os.link)
    flags = ["--chunks", "-1,10,10", "--max-memory", "24MiB", "--json"]
    report = json.loads(subprocess.check_output([BINARY, path, folder / f"series{steps}", *flags]))
    return report["seconds"]["wall"], report["memory"]["peak"] / 2**20


def main() -> None:
    print("| Case | Time | Ratio |\n|---|---|---|")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        small_cases(Path(folder))
    for place in sys.argv[2:]:
        with tempfile.TemporaryDirectory(dir=place) as folder:
            (small, small_peak), (large, large_peak) = (transpose(Path(folder), steps) for steps in (504, 5040))
        print(f"| Full transpose, 20 times a 24 MiB budget | {small:.2f} s | peak {small_peak:.1f} MiB |")
        print(
            f"| The same, 200 times | {large:.2f} s | {large / small:.1f} times the time; peak {large_peak:.1f} MiB |"
        )


if __name__ == "__main__":
    main()
