"""How many cores could a job use, and how long do its threads wait on locks?

usage: spread.py BINARY [JOB...]

Each job runs on 64 threads, whatever the machine has. Its spread is all the CPU time over that of the busiest thread,
which bounds the speed-up on 64 cores from above. Its waiting is the share of samples of a thread with work in which that
thread sleeps on a lock, or for its turn to merge. On few cores the holder of a lock is often off the CPU, so this is an
upper bound too. Needs Linux.
"""

import contextlib
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely
import xarray as xr
from pipelines import field, save

THREADS, RUNS = 64, 3
SHAPE = (2920, 181, 360)
FUTEX = {"x86_64": "202", "aarch64": "98"}[platform.machine()]
LOCK_WAIT = "0x80"
"""The futex call of parking_lot's locks and of malloc's. An idle thread makes another."""
ARENAS = {"MALLOC_ARENA_MAX": str(8 * THREADS)}
"""As many as glibc would allow with a core for each thread."""
JOBS = {
    "cast": ["out.zarr", "--dtype", "f16"],
    "rechunk": ["out.zarr", "--chunks", "time=-1,lat=16,lon=16"],
    "time-mean": ["out.zarr", "--each", "mean(a, axis='time')"],
    "global-mean": ["out.zarr", "--each", "mean(a, axis=('lat', 'lon'))", "--chunks", "time=-1"],
    "monthly-mean": ["out.zarr", "--each", "mean(a, every='month')"],
    "anomaly": ["out.zarr", "--each", "a - mean(a, by='month')"],
    "rolling-mean": ["out.zarr", "--each", "mean(a, axis='time', window=30)"],
    "median": ["out.zarr", "--each", "median(a, axis='time')"],
    "percentile": ["out.zarr", "--each", "percentile(a, 99)"],
    "cumsum": ["out.zarr", "--each", "cumsum(a, axis='time')"],
    "trend": ["out.zarr", "--each", "trend(a, axis='time')"],
    "gaussian": ["out.zarr", "--each", "gaussian(a, 2, axis=('lat', 'lon'))"],
    "rescale": ["out.zarr", "--dtype", "u8", "--rescale", "p2:p98", "--nodata", "255"],
    "by-label": ["out.zarr", "--each", "mean(a, by=floor(a))"],
    "regrid": ["out.zarr", "--resolution", "2.5", "--resample", "mean"],
    "reproject": ["out.zarr", "--to-crs", "EPSG:6933", "--resolution", "150000", "--resample", "bilinear"],
    "zonal": ["out.zarr", "-i", "zone=zones.geojson[id]", "--each", "mean(a, by=zone)"],
    "pyramid": ["out.zarr", "--pyramid", "3"],
    "netcdf": ["out.nc"],
}


def make_inputs(folder: Path) -> None:
    rng = np.random.default_rng(1)
    coords = {
        "time": xr.date_range("2021-01-01", periods=SHAPE[0], freq="6h"),
        "lat": ("lat", np.linspace(90, -90, SHAPE[1]), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(SHAPE[2], dtype="f8"), {"units": "degrees_east"}),
    }
    save(xr.DataArray(field(SHAPE, "float32", rng), coords, tuple(coords)), folder / "in.zarr", (8, *SHAPE[1:]))
    discs = shapely.buffer(shapely.points(rng.uniform((15, -70), (165, 70), (250, 2))), rng.uniform(0.5, 12, 250))
    features = [
        {"type": "Feature", "properties": {"id": n}, "geometry": disc.__geo_interface__} for n, disc in enumerate(discs)
    ]
    (folder / "zones.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def watch(command: list[str], folder: Path, reads_calls: bool) -> tuple[float, float]:
    """The spread, and with `reads_calls` the waiting. Threads may end at any time, so each one's last reading is kept."""
    shutil.rmtree(folder / "out.zarr", ignore_errors=True)
    (folder / "out.nc").unlink(missing_ok=True)
    process, used, running, waiting = subprocess.Popen(command, cwd=folder, env=os.environ | ARENAS), {}, 0, 0
    while process.poll() is None:
        with contextlib.suppress(OSError, IndexError):
            for task in Path(f"/proc/{process.pid}/task").iterdir():
                used[task.name] = int((task / "schedstat").read_text().split()[0])
                call = (task / "syscall").read_text().split() if reads_calls else []
                running += call == ["running"]
                waiting += call[:3:2] == [FUTEX, LOCK_WAIT]
        time.sleep(0.002)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return sum(used.values()) / max(used.values()), waiting / max(running + waiting, 1)


def main() -> None:
    binary, *jobs = sys.argv[1:]
    print(f"| Job | Spread, of {THREADS} | Waiting |\n|---|---|---|")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        folder = Path(scratch)
        make_inputs(folder)
        for job in jobs or JOBS:
            command = ["nice", str(Path(binary).resolve()), "in.zarr", *JOBS[job], "-q", "--threads", str(THREADS)]
            spread = statistics.median(watch(command, folder, False)[0] for _ in range(RUNS))
            waiting = statistics.median(watch(command, folder, True)[1] for _ in range(RUNS))
            print(f"| {job} | {spread:.1f} | {waiting:.0%} |", flush=True)


if __name__ == "__main__":
    main()
