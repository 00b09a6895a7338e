"""How a call's buffers overlap each other and those that a capture holds."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from runtime_core._api._buffer import Buffer


class Held:
    """The address ranges of the held buffers, merged so that they can be searched."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        # Starts and ends in turn, so an odd position lies inside a range.
        self.edges: list[int] = []
        for start, end in sorted(pair for pair in ranges if pair[0] < pair[1]):
            if self.edges and start <= self.edges[-1]:
                self.edges[-1] = max(self.edges[-1], end)
            else:
                self.edges += (start, end)

    def touches(self, start: int, end: int) -> bool:
        position = bisect_right(self.edges, start)
        return start < end and (
            position % 2 == 1 or bisect_left(self.edges, end) > position
        )


def overlap_pattern(buffers: Sequence[Buffer], held: Held) -> list[tuple[int, ...]]:
    """Describe how buffers overlap each other and the held ones. Empty if none do.

    Calls with equal patterns have the same hazards, so they can share a capture.
    """
    pattern: list[tuple[int, ...]] = []
    leader = origin = reach = -1
    for start, end, i in sorted([(b._start, b._end, i) for i, b in enumerate(buffers)]):
        if start == end:
            continue
        if start < reach:
            pattern.append((i, leader, start - origin))
        else:
            leader, origin = i, start
        reach = max(reach, end)
        if held.edges and held.touches(start, end):
            pattern.append((i, start))
    return sorted(pattern)
