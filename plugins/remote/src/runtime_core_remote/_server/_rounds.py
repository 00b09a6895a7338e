"""The order in which a server runs its part of a step that spans hosts.

Only the end of a round blocks, and by then this server has posted all of its transfers
up to the last of that round, in the step's own order. So the earliest transfer that has
not ended is posted on both of its hosts, and ends: no set of hosts can deadlock.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Round(NamedTuple):
    """Nodes by number: what transfers wait for, the transfers, and what overlaps."""

    before: list[int]
    transfers: list[int]
    beside: list[int]


def plan_rounds(
    is_transfer: Sequence[bool], dependencies: Sequence[Sequence[int]]
) -> list[Round]:
    """Each node goes in the earliest round that can have it."""
    levels: list[int] = []
    latest = 0
    for i, earlier in enumerate(dependencies):
        level = max((levels[j] + is_transfer[j] for j in earlier), default=0)
        if is_transfer[i]:
            level = latest = max(level, latest)
        levels.append(level)
    is_urgent = list(is_transfer)
    for i in reversed(range(len(levels))):
        for j in dependencies[i] if is_urgent[i] else ():
            is_urgent[j] |= levels[j] == levels[i]
    rounds = [Round([], [], []) for _ in range(max(levels) + 1)]
    for i, level in enumerate(levels):
        rounds[level][1 if is_transfer[i] else 0 if is_urgent[i] else 2].append(i)
    return rounds
