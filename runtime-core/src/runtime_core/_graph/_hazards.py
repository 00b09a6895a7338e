"""Which commands must wait for which, from the bytes that they read and write."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from heapq import nlargest
from operator import itemgetter
from typing import NamedTuple

_MAX_CHAINS = 32


class Extent(NamedTuple):
    """The addresses `start <= address < end` that a command may touch."""

    start: int
    end: int
    writes: bool


class _History:
    """For each run of addresses, its last writer and the readers since."""

    def __init__(self) -> None:
        self._starts = [-1]
        self.runs: list[tuple[int | None, list[int]]] = [(None, [])]

    def span(self, extent: Extent) -> range:
        """The runs that make up exactly `extent`, after splitting those at its ends."""
        return range(self._split(extent.start), self._split(extent.end))

    def overwrite(self, extent: Extent, writer: int) -> None:
        span = self.span(extent)
        del self._starts[span.start + 1 : span.stop]
        self.runs[span.start : span.stop] = [(writer, [])]

    def _split(self, address: int) -> int:
        i = bisect_left(self._starts, address)
        if i == len(self._starts) or self._starts[i] != address:
            writer, readers = self.runs[i - 1]
            self._starts.insert(i, address)
            self.runs.insert(i, (writer, list(readers)))
        return i


def find_dependencies(commands: Iterable[Sequence[Extent]]) -> list[tuple[int, ...]]:
    """For each command, the earlier ones that it must follow.

    With those that they follow in turn, these order every read after a write, write
    after a read, and write after a write.
    """
    history, dependencies = _History(), []
    for i, touched in enumerate(commands):
        extents = [extent for extent in touched if extent.start < extent.end]
        earlier: set[int] = set()
        for extent in extents:
            for run in history.span(extent):
                writer, readers = history.runs[run]
                if extent.writes:
                    earlier.update(readers)
                else:
                    readers.append(i)
                if writer is not None:
                    earlier.add(writer)
        for extent in extents:
            if extent.writes:
                history.overwrite(extent, i)
        dependencies.append(tuple(sorted(earlier - {i})))
    return dependencies


def without_implied(dependencies: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """The same order for people to read, without most edges that others imply.

    Commands are put on chains, in which each follows the one before. A command
    remembers the last one that it follows on each of a few chains.
    """
    chain_of: list[int] = []
    ends: dict[int, int] = {}
    follows: list[dict[int, int]] = []
    direct = []
    for i, earlier in enumerate(dependencies):
        kept: list[int] = []
        latest: dict[int, int] = {}
        for other in sorted(earlier, reverse=True):
            if latest.get(chain_of[other], -1) < other:
                kept.append(other)
                for chain, last in follows[other].items():
                    latest[chain] = max(last, latest.get(chain, -1))
        own = next((chain_of[k] for k in kept if ends[chain_of[k]] == k), i)
        chain_of.append(own)
        ends[own] = latest[own] = i
        follows.append(dict(nlargest(_MAX_CHAINS, latest.items(), key=itemgetter(1))))
        direct.append(tuple(reversed(kept)))
    return direct
