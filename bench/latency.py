"""Time a bucket-to-bucket cast of 2,000 small chunks, with 50 ms added to every request.

usage: latency.py ZARR_CONVERT [FLAGS...]

Needs rclone on PATH. The server, the proxy that adds the delay and the program share this machine.
"""

import asyncio
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr

DELAY = 0.05
CHUNK, GRID = (32, 32), (40, 50)
RUNS = 3


class Proxy:
    """Holds back the first bytes of each request."""

    def __init__(self, port: int) -> None:
        self.port, self.requests = port, 0

    async def serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        is_answered = True

        async def forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal is_answered
            with contextlib.suppress(ConnectionError), contextlib.closing(sink):
                while piece := await source.read(1 << 16):
                    starts_request, is_answered = is_answered and source is client, source is server
                    if starts_request:
                        self.requests += 1
                        await asyncio.sleep(DELAY)
                    sink.write(piece)

        await asyncio.gather(forward(client, to_server), forward(server, to_client))


async def measure(folder: Path, port: int, command: list[str]) -> None:
    values = np.random.default_rng(0).integers(1, 9000, np.multiply(CHUNK, GRID), dtype="uint16")
    zarr.create_array(folder / "bucket/in.zarr", data=values, chunks=CHUNK)
    proxy, times = Proxy(port), []
    listener = await asyncio.start_server(proxy.serve, "127.0.0.1", 0, backlog=1024)
    env = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}",
        "AWS_ACCESS_KEY_ID": "benchmark",
        "AWS_SECRET_ACCESS_KEY": "benchmark",
    }
    for run in range(RUNS):
        args = ["s3://bucket/in.zarr", f"s3://bucket/out{run}.zarr", "--dtype", "f32", "--json"]
        proxy.requests = 0
        process = await asyncio.create_subprocess_exec(*command, *args, env=env, stdout=subprocess.PIPE)
        report = json.loads((await process.communicate())[0])
        np.testing.assert_array_equal(zarr.open_array(folder / f"bucket/out{run}.zarr")[...], values)
        times.append(report["seconds"]["wall"])
        planned, peak = (report["memory"][key] >> 20 for key in ("planned", "peak"))
        print(f"{times[-1]:.2f} s, {proxy.requests} requests, {peak} MiB at the peak of {planned} planned")
    print(f"median {statistics.median(times):.2f} s; one request at a time would wait {proxy.requests * DELAY:.0f} s")


async def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
        flags = [f"--addr=127.0.0.1:{port}", "--auth-key=benchmark,benchmark", "--config="]
        server = await asyncio.create_subprocess_exec(
            "rclone", "serve", "s3", folder, *flags, stderr=subprocess.DEVNULL
        )
        try:
            while server.returncode is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                await asyncio.sleep(0.05)
            await measure(Path(folder), port, sys.argv[1:])
        finally:
            server.kill()
            await server.wait()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    asyncio.run(main())
