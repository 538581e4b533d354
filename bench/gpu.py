#!/usr/bin/env python3
"""Time workloads on the GPU and the CPU end to end, and their kernels alone against the card's bandwidth.

Needs requirements.txt and CuPy. Runs take turns, each figure is a median, and every result is checked
against NumPy. Stores live in memory (/dev/shm) so that the disk's noise stays out.
"""

import argparse
import dataclasses
import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy  # type: ignore[import-not-found]
import numpy as np
import zarr
from compare import check
from workloads import WORKLOADS, Workload

# As in src/backend/cuda/driver.rs.
BLOCK_THREADS = 256
# This many batches take 1 GiB, far more than a card's cache.
BATCHES = 256
OFFSET = re.compile(r"((?:ld|st)\.global.*\+)(\d+)")


def end_to_end(binary: str, job: Workload, folder: Path, runs: int) -> list[str]:
    """Prints the time from start to exit on each device, and gives the inputs."""
    inputs, out = [str(path) for path in job.write_inputs(folder, seed=1)], folder / "out.zarr"
    samples: dict[str, list[float]] = {"cpu": [], "cuda": []}
    reports = {}
    # The first turn is checked and not timed. It also fills the driver's cache of compiled kernels.
    for turn in range(1 + runs):
        for device, seconds in samples.items():
            command = [binary, *inputs, str(out), *job.arguments(), "--device", device, "--json"]
            start = time.perf_counter()
            reports[device] = json.loads(subprocess.check_output(command))
            if turn:
                seconds.append(time.perf_counter() - start)
            else:
                assert reports[device]["device"] == device, reports[device]
                check(job, inputs, out)
            shutil.rmtree(out)
    for device, seconds in samples.items():
        report = reports[device]
        print(
            f"  {device:5}{statistics.median(seconds):7.3f} s ({min(seconds):.3f} to {max(seconds):.3f}),"
            f" {report['memory']['peak'] / 2**20:.0f} MiB peak, {report['threads']} threads, {report['simd']}"
        )
    return inputs


def device_seconds(enqueue: Callable[[], object]) -> float:
    """The card's time for some work, which is replayed as a graph to leave Python's time out."""
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        enqueue()
        graph, samples = stream.end_capture(), []
        for _ in range(25):
            start = stream.record()
            graph.launch(stream)
            end = stream.record()
            end.synchronize()
            samples.append(cupy.cuda.get_elapsed_time(start, end) / 1e3)
    return float(statistics.median(samples[4:]))


def bandwidth() -> float:
    """Prints what the card can move, and gives its rated bytes a second."""
    card, runtime, size = cupy.cuda.Device().attributes, cupy.cuda.runtime, 1 << 30
    rated = 2e3 * card["MemoryClockRate"] * card["GlobalMemoryBusWidth"] / 8
    source = cupy.random.random(size // 8)
    target, pinned = cupy.negative(source), cupy.cuda.alloc_pinned_memory(size)

    def copy_rate(to: int, start: int) -> float:
        kind, stream = runtime.memcpyDefault, cupy.cuda.get_current_stream
        return size / 1e9 / device_seconds(lambda: runtime.memcpyAsync(to, start, size, kind, stream().ptr))

    print(f"{runtime.getDeviceProperties(0)['name'].decode()}: rated {rated / 1e9:.0f} GB/s")
    negation = device_seconds(lambda: cupy.negative(source, out=target))
    print(f"  CuPy's negation reads and writes {2 * size / negation / 1e9:.0f} GB/s")
    print(f"  to the host {copy_rate(pinned.ptr, source.data.ptr):.0f} GB/s", end=", ")
    print(f"from it {copy_rate(target.data.ptr, pinned.ptr):.0f} GB/s")
    return float(rated)


def kernel_alone(ptx: Path, job: Workload, inputs: list[str], scale: int, rated: float) -> None:
    """Prints the speed of the kernel on batches `scale` times as long as the command's."""
    # The kernel holds its arrays' offsets in the arena as constants, so scaling them scales the batch.
    text = OFFSET.sub(lambda found: f"{found[1]}{int(found[2]) * scale}", ptx.read_text())
    *starts, out = sorted({int(offset) for _, offset in OFFSET.findall(text)})
    length = (out - starts[-1]) // np.dtype(job.dtype).itemsize
    end = out + length * np.dtype(job.out_dtype).itemsize
    scaled = ptx.with_name(f"times-{scale}.ptx")
    scaled.write_text(text)
    kernel = cupy.RawModule(path=str(scaled)).get_function(re.findall(r"\.entry (\w+)", text)[0])

    operands = [np.resize(zarr.open_array(path)[:1024], length) for path in inputs]
    first = cupy.full(end, 0xFF, "uint8")
    for start, values in zip(starts, operands, strict=True):
        first[start : start + values.nbytes].set(values.view("uint8"))
    arenas: list[Any] = [first.copy() for _ in range(BATCHES // scale)]
    elements_a_thread = text.count("st.global")
    grid = (-(-length // (BLOCK_THREADS * elements_a_thread)),)
    seconds = device_seconds(lambda: [kernel(grid, (BLOCK_THREADS,), (arena, np.uint32(length))) for arena in arenas])
    np.testing.assert_allclose(arenas[-1][out:].get().view(job.out_dtype), job.numpy(*operands), rtol=job.rtol)

    rate = (end - starts[0]) * len(arenas) / seconds
    print(f"  {length:11,} elements{seconds / len(arenas) * 1e6:8.1f} us{rate / 1e9:6.0f} GB/s, {rate / rated:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, help="the zarr-convert binary")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    jobs = {name: WORKLOADS[name] for name in ("ndvi", "heavy-expr")}
    tiny = dataclasses.replace(jobs["ndvi"], shape=(64, 64), chunks=(64, 64))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
        # These come first, as a context held by this process could shorten the command's start.
        inputs = {}
        for name, job in {"start-up": tiny, **jobs}.items():
            print(f"{name}, end to end")
            inputs[name] = end_to_end(args.bin, job, Path(root, name), args.runs)
        rated = bandwidth()
        for name, job in jobs.items():
            print(f"{name}, the kernel alone")
            ptx = Path(root, name, "kernel.ptx")
            plan = [*inputs[name], f"{root}/out.zarr", *job.arguments(), "--device", "cuda", "--dry-run"]
            subprocess.run([args.bin, *plan, "--emit-ptx", str(ptx)], check=True, capture_output=True)
            for scale in (1, BATCHES):
                kernel_alone(ptx, job, inputs[name], scale, rated)


if __name__ == "__main__":
    main()
