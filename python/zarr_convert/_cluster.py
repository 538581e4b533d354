"""Runs a job's parts as Dask tasks, phase by phase. Dask schedules them, and repeats those of a worker that dies."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Sequence

from distributed import Client, as_completed

from zarr_convert._command import Report, has_flag
from zarr_convert._task import portable_task

PARTS_PER_THREAD = 2
RETRIES = 2
MEMORY_SHARE = 0.8
"""Of a worker's memory, the share that its tasks may use together."""


def run_in_parts(args: list[str], client: Client, parts: int | None) -> Report:
    if has_flag(args, "--part", "--phase", "--finalize"):
        raise ValueError("with a client, leave out --part, --phase and --finalize: they are added for you")
    if parts is not None and parts < 1:
        raise ValueError("parts must be at least 1")
    start, folder = time.monotonic(), os.getcwd()
    args = [*([] if has_flag(args, "--threads") else ["--threads", "1"]), *args]
    if has_flag(args, "-", "--dry-run", "--info", "--stats", "--compare", "--append", "--update"):
        return _gather(client, [_with_memory(args, client)], folder)[0]
    # An adaptive cluster has no workers until it has tasks.
    if not client.nthreads():
        client.submit(int, pure=False).result()
    args, reports = _with_memory(args, client), []
    count = parts or PARTS_PER_THREAD * (sum(client.nthreads().values()) or 8)
    # No task depends on another, or Dask would repeat finished ones if their worker died later.
    for phase in itertools.count():
        shares = [["--part", f"{index}/{count}", "--phase", str(phase), *args] for index in range(count)]
        reports += _gather(client, shares, folder)
        # Parts know the number of phases only once their scans are done, which `--dry-run` would run alone.
        if reports[-1].get("phases") == phase + 1:
            break
    [final] = _gather(client, [["--finalize", *args]], folder)
    return _merged(final, reports, time.monotonic() - start)


def _with_memory(args: list[str], client: Client) -> list[str]:
    """All the phases of a job need one budget, so each task gets the least that any worker's thread has."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    shares = [worker["memory_limit"] / worker["nthreads"] for worker in workers if worker["memory_limit"]]
    if has_flag(args, "--max-memory") or not shares:
        return args
    return ["--max-memory", str(int(min(shares) * MEMORY_SHARE)), *args]


def _gather(client: Client, commands: Sequence[list[str]], folder: str) -> list[Report]:
    task = portable_task()
    futures = [client.submit(task, command, folder, pure=False, retries=RETRIES) for command in commands]
    reports = []
    try:
        for future in as_completed(futures):
            reports.append(future.result())
            future.release()
    finally:
        client.cancel(futures)
    return reports


def _merged(final: Report, parts: list[Report], wall: float) -> Report:
    """The counts of `--finalize` already cover the parts; its times, bytes and memory do not."""
    every = [*parts, final]
    return final | {
        "seconds": {key: sum(one["seconds"][key] for one in every) for key in final["seconds"]} | {"wall": wall},
        "bytes": {key: sum(one["bytes"][key] for one in every) for key in final["bytes"]},
        "memory": {key: max(one["memory"][key] for one in every) for key in final["memory"]},
        "warnings": list(dict.fromkeys(warning for one in every for warning in one["warnings"])),
    }
