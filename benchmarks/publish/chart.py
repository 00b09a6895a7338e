"""The bar chart of the speed-ups."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness.table import digits
from benchmarks.harness.verdicts import Line

COLOURS = {"met": "#2a7ab0", "MISSED": "#d9730d"}


def draw(lines: Sequence[Line]) -> Figure:
    """A bar from 1 to each line's speed-up, on a logarithmic axis."""
    bars = [
        (line, line.speedup, line.goal) for line in lines if line.speedup and line.goal
    ]
    figure = Figure(figsize=(8.5, 1 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for y, (line, speedup, goal) in enumerate(bars):
        axes.barh(y, speedup - 1, 0.6, left=1, color=COLOURS[line.verdict])
        axes.plot(goal, y, "k|", markersize=12, markeredgewidth=2)
        axes.annotate(f"  {digits(speedup)}x", (max(speedup, goal, 1), y), va="center")
    axes.set_yticks(range(len(bars)), [line.work for line, _, _ in bars])
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed-up over the fastest peer")
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()
    return figure


def save(figure: Figure, path: Path) -> None:
    # Text stays text, and equal figures give equal files, so that diffs stay small.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None})
