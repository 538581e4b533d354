"""Turn compare.py's figures into a chart, and a table whose columns docs/performance.md and bench/README.md share.

usage: report.py FIGURES.json CHART.svg
"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from compare import FLOOR, ONE_THREAD, OURS, Figures
from pipelines import PLAIN_CONVERSION


def peers(rows: Figures) -> Figures:
    return {tool: row for tool, row in rows.items() if tool not in (OURS, ONE_THREAD, FLOOR)}


def speedup(rows: Figures) -> float:
    return min(row["seconds"] for row in peers(rows).values()) / rows[OURS]["seconds"]


def table(results: dict[str, Figures]) -> None:
    print("| Workload | Our time | Fastest peer | Times as fast | Over the floor | One thread over all "
          "| Peak MiB, ours / least peer's | Size over that peer's |\n" + "|---" * 8 + "|")  # fmt: skip
    for name, rows in results.items():
        ours, others = rows[OURS], peers(rows)
        fastest = min(others, key=lambda tool: others[tool]["seconds"])
        peak, size = min(row["peak_mib"] for row in others.values()), others[fastest]["stored_mib"]
        over_floor = f"{ours['seconds'] / rows[FLOOR]['seconds']:.2f}" if FLOOR in rows else ""
        print(
            f"| {name} | {ours['seconds']:.3f} s | {fastest}, {others[fastest]['seconds']:.3f} s | **{speedup(rows):.2f}** "
            f"| {over_floor} | {rows[ONE_THREAD]['seconds'] / ours['seconds']:.2f} "
            f"| {ours['peak_mib']:.0f} / {peak:.0f} | {ours['stored_mib'] / size:.3f} |"
        )


def chart(results: dict[str, Figures], path: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figure, axes = plt.subplots(figsize=(7, 7), layout="constrained")
    names = sorted(results, key=lambda name: speedup(results[name]))
    axes.bar_label(axes.barh(names, [speedup(results[name]) for name in names], color="#2b6cb0"), fmt=" %.1f")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("times as fast as the fastest peer")
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    figures = json.loads(Path(sys.argv[1]).read_text())
    table(figures)
    ratios = [speedup(rows) for name, rows in figures.items() if name != PLAIN_CONVERSION]
    print(
        f"\nThe geometric mean of the {len(ratios)} beside {PLAIN_CONVERSION} is {statistics.geometric_mean(ratios):.2f}."
    )
    chart(figures, sys.argv[2])
