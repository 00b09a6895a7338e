"""Draws a run's speed-ups: `python -m benchmarks.chart bench.json chart.svg`."""

import argparse
import json
import math
from collections.abc import Sequence
from html import escape
from pathlib import Path

from benchmarks.verdicts import Line

LABELS_WIDTH, BARS_WIDTH, MARGIN, LINE_HEIGHT = 300, 460, 60, 20
COLOURS = {"met": "#2a7ab0", "MISSED": "#d9730d"}
LEGEND = "Speed-up over the best peer or baseline. A tick is the target; orange misses."


def draw(lines: Sequence[Line]) -> str:
    """An SVG with a bar for each line that has a speed-up, on a logarithmic axis."""
    bars = [
        (line, line.speedup, line.goal) for line in lines if line.speedup and line.goal
    ]
    powers = [math.log2(ratio) for _, *ratios in bars for ratio in ratios]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    top, bottom = 2 * LINE_HEIGHT, (2 + len(bars)) * LINE_HEIGHT

    def place(ratio: float) -> int:
        return round(
            LABELS_WIDTH + BARS_WIDTH * (math.log2(ratio) - low) / (high - low)
        )

    width, height = LABELS_WIDTH + BARS_WIDTH + MARGIN, bottom + LINE_HEIGHT + 5
    parts = [_box(0, 0, width, height, "white"), _text(10, LINE_HEIGHT, LEGEND)]
    for ratio in (2.0**power for power in range(low, high + 1)):
        colour = "#777" if ratio == 1 else "#ddd"
        parts.append(_box(place(ratio), top, 1, bottom - top, colour))
        parts.append(_text(place(ratio), bottom + 15, f"{ratio:g}x", "middle"))
    for number, (line, speedup, goal) in enumerate(bars):
        y = top + number * LINE_HEIGHT
        left, right = sorted((place(1), place(speedup)))
        parts += [
            _text(LABELS_WIDTH - 10, y + 14, line.work, "end"),
            _box(left, y + 4, max(right - left, 1), 12, COLOURS[line.verdict]),
            _box(place(goal) - 1, y + 1, 2, 18, "black"),
            _text(max(right, place(goal)) + 6, y + 14, f"{speedup:.2f}x"),
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" font-family="sans-serif" font-size="12">',
            *parts,
            "</svg>\n",
        ]
    )


def _box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart")
    parser.add_argument("runs", nargs="+", type=Path, help="files that --json wrote")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    if arguments.chart.suffix != ".svg":
        parser.error(f"the last name must end in .svg, and {arguments.chart} does not")
    lines: dict[str, Line] = {}
    for path in arguments.runs:
        try:
            table = json.loads(path.read_text())["table"]
            # A row that was run again replaces its earlier figure.
            lines |= {line["work"]: Line(**line) for line in table}
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"{path} is not what --json writes: {error}")
    arguments.chart.write_text(draw(list(lines.values())))


if __name__ == "__main__":
    main()
