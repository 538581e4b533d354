"""Runs the zarr-convert command, on this machine or in parts on a Dask cluster."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from zarr_convert._command import ConversionError, Report, find_binary, run

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["ConversionError", "Report", "convert", "find_binary"]


def convert(
    args: Iterable[str | os.PathLike[str] | float], client: Client | None = None, *, parts: int | None = None
) -> Report:
    """Runs the command with `args` and returns what `--json` prints.

    With a `dask.distributed` client the job runs on its workers, in `parts` shares: by default two
    for each worker thread. Raises `ConversionError` if the command fails.

    >>> convert(["in.zarr", "out.zarr", "--dtype", "f32"])["arrays"][0]["dtype"]  # doctest: +SKIP
    'float32'
    """
    if isinstance(args, (str, bytes)):
        raise TypeError("args is a list of words, such as ['in.zarr', 'out.zarr', '--dtype', 'f32']")
    words = [os.fspath(arg) if isinstance(arg, os.PathLike) else str(arg) for arg in args]
    if client is None:
        if parts is not None:
            raise ValueError("parts needs a client to run them on")
        return run(words)
    from zarr_convert._cluster import run_in_parts

    return run_in_parts(words, client, parts)
