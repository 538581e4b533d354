"""`python -m zarr_convert [--scheduler ADDRESS [--parts N]] ARGS...`"""

from __future__ import annotations

import argparse
import json
import os
import sys

from zarr_convert import ConversionError, convert, find_binary


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m zarr_convert",
        usage="%(prog)s [--scheduler ADDRESS [--parts N]] ARGS...",
        description="Run zarr-convert with ARGS. On a Dask cluster, the report is printed as JSON.",
        allow_abbrev=False,
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://host:8786")
    parser.add_argument("--parts", metavar="N", type=int, help="how many tasks (default: two for each worker thread)")
    options, args = parser.parse_known_args()
    if options.scheduler is None:
        if options.parts is not None:
            parser.error("--parts needs --scheduler")
        os.execv(find_binary(), ["zarr-convert", *args])
    try:
        from distributed import Client
    except ImportError:
        parser.error("--scheduler needs Dask: pip install 'zarr-convert[dask]'")
    try:
        with Client(options.scheduler) as client:
            report = convert(args, client, parts=options.parts)
    except ValueError as error:
        parser.error(str(error))
    except (ConversionError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return error.status if isinstance(error, ConversionError) else 1
    for warning in report.get("warnings", []):
        print(f"warning: {warning}", file=sys.stderr)
    if "--json" in args or not {"--quiet", "-q"}.intersection(args):
        print(json.dumps(report))
    return 0


if __name__ == "__main__":
    sys.exit(main())
