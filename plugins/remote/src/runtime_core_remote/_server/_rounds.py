"""The order in which a server runs its part of a step that spans hosts.

A *round* runs the nodes that its transfers need, starts the transfers, runs the nodes
that can overlap with them, and waits for the transfers. Only that wait blocks. By then
this server has started all of its transfers up to the round's last, in the step's
order. So the step's earliest unfinished transfer has always been started on both of its
hosts, and no set of hosts can deadlock.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Round(NamedTuple):
    """The numbers of the nodes that run before, as and beside a round's transfers."""

    before: list[int]
    transfers: list[int]
    beside: list[int]


def plan_rounds(
    is_transfer: Sequence[bool], dependencies: Sequence[Sequence[int]]
) -> list[Round]:
    """Put each node in the earliest round that its dependencies allow."""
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
