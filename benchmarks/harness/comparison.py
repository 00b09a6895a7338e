"""Compares the working tree with another commit, and says how sure each ratio is."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.harness.results import Result
from benchmarks.harness.rows import Contender, Row
from benchmarks.harness.table import figure

CONFIDENCE = 0.95


def rows_against(rows: Sequence[Row], commit: str) -> list[Row]:
    """The rows, each with our side at `commit` as its only peer.

    Rows that differ only in their peers become one. The other commit also serves as
    the oracle for tokens, so that no other library is needed.
    """
    found: dict[Contender, Row] = {}
    for row in rows:
        now = replace(row.ours, oracle=None)
        then = replace(now, label=commit, venv="other commit")
        oracle = then if row.oracle else None
        found.setdefault(
            now, Row(row.name, row.title, row.unit, now, (then,), oracle=oracle)
        )
    return list(found.values())


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """A confidence interval for the median, or None if there are too few samples.

    It comes from the sign test, which assumes nothing about the distribution: each
    sample is as likely to lie below the median as above it. One round that another
    process has disturbed therefore cannot stretch the interval, once there are nine.
    """
    ordered, count = sorted(samples), len(samples)
    interval, chance_of_a_miss = None, 0.0
    for dropped in range(count // 2):
        chance_of_a_miss += 2 * math.comb(count, dropped) / 2**count
        if chance_of_a_miss > 1 - CONFIDENCE:
            break
        interval = ordered[dropped], ordered[-1 - dropped]
    return interval


def cells(result: Result) -> dict[str, str]:
    """The result of one of `rows_against`, as a row of a table."""
    row, now, (then,) = result.row, result.ours, result.peers
    ratio = interval = ""
    if now.status != "ok" or then.status != "ok":
        verdict = "FAILED" if now.status == "failed" else "not compared"
    elif min(now.values + then.values) <= 0:
        verdict = "no ratio, as a value is not positive"
    else:
        # The two turns of a round are neighbours in time, so drift affects both alike.
        ratios = [new / old for new, old in zip(now.values, then.values, strict=True)]
        ratio, verdict = f"{statistics.median(ratios):.3f}", "too few rounds"
        if bounds := median_interval(ratios):
            low, high = bounds
            interval = f"{low:.3f} to {high:.3f}"
            verdict = (
                "WORSE" if low > 1 else "better" if high < 1 else "no clear change"
            )
    return {
        "Row": row.name,
        "Working tree": figure(row.unit, now),
        then.label: figure(row.unit, then),
        "Cost ratio": ratio,
        f"{CONFIDENCE:.0%} interval": interval,
        "Verdict": verdict,
        "Rounds": str(len(now.values)),
    }
