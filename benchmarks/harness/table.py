"""Formats figures, and lays them out as Markdown tables."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import TypeAlias

from benchmarks.harness.results import Outcome
from benchmarks.harness.rows import Unit

Cells: TypeAlias = Mapping[str, str]
"""One row of a table: the text under each heading. A text may have several lines."""


def digits(number: float) -> str:
    """Three significant digits, or the whole number if it has more."""
    return f"{number:.0f}" if abs(number) >= 99.95 else f"{number:#.3g}"


def figure(unit: Unit, outcome: Outcome) -> str:
    """The median of the rounds, followed by the lowest and the highest."""
    if outcome.status != "ok":
        return outcome.status
    text = f"{digits(unit.convert(outcome.median))} {unit.name}"
    numbers = [unit.convert(value) for value in outcome.values]
    if min(numbers) < max(numbers):
        text += f" ({digits(min(numbers))} to {digits(max(numbers))})"
    return text


def for_terminal(rows: Sequence[Cells]) -> str:
    """A table with aligned columns, in which a text's further lines get new rows."""
    headings = _used_headings(rows)
    body = [
        texts
        for row in rows
        for texts in zip_longest(*(row[h].split("\n") for h in headings), fillvalue="")
    ]
    widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        _join([*map(str.ljust, texts, widths)]) for texts in (headings, rule, *body)
    )


def for_page(rows: Sequence[Cells]) -> str:
    """A compact table, for a page of the manual."""
    headings = _used_headings(rows)
    body = [[row[h].replace("\n", "<br>") for h in headings] for row in rows]
    return "\n".join(map(_join, (headings, ["---"] * len(headings), *body)))


def _used_headings(rows: Sequence[Cells]) -> list[str]:
    return [heading for heading in rows[0] if any(row[heading] for row in rows)]


def _join(texts: Sequence[str]) -> str:
    return f"| {' | '.join(texts)} |"
