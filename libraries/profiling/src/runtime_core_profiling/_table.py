"""A profile as a table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from runtime_core.timing import format_rate, format_seconds, printable
from runtime_core_profiling._spans import Span

_HEADS = ("name", "device", "calls", "total", "share", "mean", "min", "max", "GB/s")
_TEXT_COLUMNS = 2


def format_table(spans: Sequence[Span]) -> str:
    """A row for each name and device, the most time first, and a line of totals."""
    if not spans:
        return "no command ran"
    groups: dict[tuple[str, str, str], list[Span]] = defaultdict(list)
    for span in spans:
        groups[span.name, span.device, span.kind].append(span)
    whole_s = _total_s(spans)
    rows = [_HEADS, *(_row(g, whole_s) for g in sorted(groups.values(), key=_rank))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if i < _TEXT_COLUMNS else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    elapsed_s = max(s.end_s for s in spans) - min(s.start_s for s in spans)
    lines.append(
        f"{len(spans):,} call{'s' * (len(spans) != 1)} took {format_seconds(whole_s)}, "
        f"within {format_seconds(elapsed_s)} from the first to the last"
    )
    return "\n".join(lines)


def _total_s(spans: Sequence[Span]) -> float:
    return sum(span.duration_s for span in spans)


def _rank(spans: Sequence[Span]) -> float:
    return -_total_s(spans)


def _row(spans: Sequence[Span], whole_s: float) -> tuple[str, ...]:
    times_s, total_s = [span.duration_s for span in spans], _total_s(spans)
    return (
        printable(spans[0].name),
        spans[0].device,
        f"{len(spans):,}",
        format_seconds(total_s),
        f"{total_s / whole_s:.1%}" if whole_s else "-",
        *map(format_seconds, (total_s / len(spans), min(times_s), max(times_s))),
        format_rate(sum(span.nbytes for span in spans), total_s),
    )
