"""Shows progress while the suite runs, and formats its results as text or JSON."""

from __future__ import annotations

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from runtime_core_conformance._results import Result, Run

_MAX_SHOWN_FAILURES = 10


def show_progress(run: Run, total: int) -> None:
    """Update one line on a terminal. Elsewhere, print a line for each tenth done."""
    done, last = len(run.results), run.results[-1]
    is_live = sys.stderr.isatty()
    clear = "\r\033[K" if is_live else ""
    if last.outcome == "failed":
        print(f"{clear}FAILED {last.case}", file=sys.stderr)
    if is_live or done * 10 // total != (done - 1) * 10 // total:
        end = "" if is_live and done < total else "\n"
        text = f"{clear}{run.device}: {done}/{total} {last.area}"
        print(text, end=end, file=sys.stderr, flush=True)


def _cell(results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{n} {outcome}" for outcome, n in counts.most_common()) or "-"


def _table(runs: Sequence[Run]) -> Iterator[str]:
    areas = sorted({result.area for run in runs for result in run.results})
    rows = [["area", *(run.device for run in runs)]]
    for area in areas:
        cells = (_cell([r for r in run.results if r.area == area]) for run in runs)
        rows.append([area, *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if areas else ():
        yield "   ".join(map(str.ljust, row, widths)).rstrip()


def _notes(run: Run) -> Iterator[str]:
    yield run.problem
    for reason, count in Counter(r.detail for r in run.having("skipped")).items():
        yield f"{count} skipped: {reason}"
    for reason, count in Counter(r.detail for r in run.having("known")).items():
        yield f"{count} known to fail: {reason}"
    for result in run.having("fixed"):
        yield f"listed as a known failure, but passed: {result.case}"


def to_text(runs: Sequence[Run]) -> str:
    """The failures, a table by area and device, and each device's verdict."""
    lines = []
    for run in runs:
        failures = run.having("failed")
        for result in failures[:_MAX_SHOWN_FAILURES]:
            lines += [f"{run.device} failed {result.case}"]
            lines += [textwrap.indent(result.detail, "    "), ""]
        if hidden := failures[_MAX_SHOWN_FAILURES:]:
            lines += [
                f"{run.device} failed {len(hidden)} more; use --json to see all",
                "",
            ]
    lines += [*_table(runs), ""]
    for run in runs:
        lines.append(f"{run.device}: {run.verdict}")
        lines += [textwrap.indent(note, "    ") for note in _notes(run) if note]
    return "\n".join(lines)


def to_json(runs: Sequence[Run]) -> dict[str, Any]:
    return {
        "devices": [
            {
                "device": run.device,
                "verdict": run.verdict,
                "problem": run.problem or None,
                "cases": [asdict(r) | {"area": r.area} for r in run.results],
            }
            for run in runs
        ]
    }
