"""Time the kernels on one thread at each SIMD level, beside NumPy, memcpy and numexpr.

usage: kernels.py PROBE [EVERY_FIGURE.csv]

Casts go into a buffer that exists, on both sides, so NumPy's figure is `astype` less its allocation.
Each figure is the least of a few runs, in nanoseconds an element.
"""

import csv
import itertools
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
import numexpr
import numpy as np

TYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
# The bytes that a cast touches. In L1 the cost of a call weighs on NumPy's figure, and in L2 it does not.
PLACES = {"L1": 24 << 10, "L2": 256 << 10, "memory": 64 << 20}
EXPRESSIONS = ["(a-b)/(a+b)", "a*b+c"]
EXPRESSION_LENGTHS = {"L1": 1536, "memory": 1 << 24}


def levels() -> list[str]:
    flags = Path("/proc/cpuinfo").read_text().split()
    return ["scalar"] + [level for level, flag in [("avx2", "avx2"), ("avx512", "avx512bw")] if flag in flags]


def least(work: Callable[[], Any], length: int) -> float:
    rounds, repeats = (9, 10) if length < 1 << 18 else (3, 1)
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        times.append(time.perf_counter() - start)
    return min(times) * 1e9 / (length * repeats)


def ours(probe: str, level: str, lines: list[str]) -> list[float]:
    environment = {**os.environ, "ZARR_CONVERT_SIMD": level}
    printed = subprocess.check_output([probe, "kernels"], input="\n".join(lines), text=True, env=environment)
    return [float(line) for line in printed.split()]


def casts(probe: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    into, out_of = np.ones(PLACES["memory"], "u1"), np.ones(PLACES["memory"], "u1")
    for name, place, step, target in itertools.product(TYPES, PLACES, (1, 2), TYPES):
        sizes = np.dtype(name).itemsize, np.dtype(target).itemsize
        length = PLACES[place] // (sizes[0] * step + sizes[1])
        source, out = out_of.view(name)[: length * step : step], into.view(target)[:length]
        if target == TYPES[0]:
            out_of.view(name)[:] = 1
        half = length * sum(sizes) // 2
        row = {"from": name, "to": target, "place": place, "step": step, "length": length}
        row["numpy"] = least(partial(np.copyto, out, source, casting="unsafe"), length)
        row["memcpy"] = least(partial(np.copyto, into[:half], out_of[:half]), length) if step == 1 else None
        rows.append(row)
    for level, rule in itertools.product(levels(), ("numpy", "checked")):
        chosen = [row for row in rows if rule == "numpy" or row["step"] == 1]
        lines = [f"a {row['from']} {row['to']} {rule} {row['length']} {row['step']}" for row in chosen]
        for row, figure in zip(chosen, ours(probe, level, lines), strict=True):
            row[f"{level} {rule}"] = figure
    return rows


def spread(rows: list[dict[str, Any]], top: str, bottom: str, limit: float) -> str:
    ratios = sorted(
        (row[top] / row[bottom], f"{row['from']} to {row['to']}") for row in rows if row.get(top) and row.get(bottom)
    )
    if not ratios:
        return ""
    over = sum(ratio > limit for ratio, _ in ratios)
    return f"{statistics.median(ratio for ratio, _ in ratios):.2f}; {over} over {limit:g}; worst {ratios[-1][0]:.2f}, {ratios[-1][1]}"


def main() -> None:
    warnings.simplefilter("ignore")
    numexpr.set_num_threads(1)
    probe = sys.argv[1]
    rows = casts(probe)
    print("| Level | Data | Our time over NumPy's | Over memcpy's | Checked over unchecked |\n|---|---|---|---|---|")
    for level, place, step in itertools.product(levels(), PLACES, (1, 2)):
        these, unchecked = [row for row in rows if (row["place"], row["step"]) == (place, step)], f"{level} numpy"
        cells = [spread(these, unchecked, "numpy", 1), spread(these, unchecked, "memcpy", 1).partition(";")[0],
                 spread(these, f"{level} checked", unchecked, 1.3)]  # fmt: skip
        print(f"| {level} | {place}{', strided' * (step > 1)} | {' | '.join(cells)} |")
    print(
        f"\n| Expression | Data | NumPy | numexpr | memcpy | {' | '.join(levels())} |\n|---|---|---|---|---|{'---|' * len(levels())}"
    )
    for text, (place, length) in itertools.product(EXPRESSIONS, EXPRESSION_LENGTHS.items()):
        arrays = {name: np.ones(length, "f4") for name in "abc"}
        # As many bytes as the expression reads and writes.
        moved = np.ones((2, length * (1 + len(set(text) & set(arrays))) // 2), "f4")
        figures = [
            least(partial(eval, compile(text, "", "eval"), dict(arrays)), length),
            least(partial(numexpr.evaluate, text, arrays, out=np.ones(length, "f4")), length),
            least(partial(np.copyto, *moved), length),
            *(ours(probe, level, [f"{text} f32 f32 checked {length} 1"])[0] for level in levels()),
        ]
        print(f"| `{text}` | {place} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")
    for path in sys.argv[2:]:
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
