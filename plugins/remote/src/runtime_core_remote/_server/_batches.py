"""Divides a graph's nodes into batches, and builds a runner for each."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from runtime_core import ir
from runtime_core.backend import (
    Batch,
    GraphRunner,
    Node,
    build_runner,
    leading_batch,
)


class BuiltBatch(NamedTuple):
    """A batch that is ready to replay.

    Attributes:
        numbers: The positions of its nodes in the whole graph.
        refusal: Why the device's own runner does not run it, if it does not.
    """

    numbers: Sequence[int]
    runner: GraphRunner
    refusal: str | None


def _reclaim(nodes: Sequence[Node]) -> None:
    """Free the memory of dropped graphs, which drivers hold until the next wait."""
    gc.collect()
    for driver in {driver for node in nodes for driver in (node.driver, node.target)}:
        driver.wait()


def split_into_batches(
    numbers: Sequence[int],
    nodes: Sequence[Any],
    slots: Sequence[ir.DType | None],
    dependencies: Sequence[Sequence[int]],
) -> Iterator[BuiltBatch]:
    """Split the nodes at `numbers` into the longest runs that one runner accepts."""

    def within(run: Sequence[int]) -> list[list[int]]:
        places = {i: place for place, i in enumerate(run)}
        return [
            sorted({places[j] for j in dependencies[i] if j in places}) for i in run
        ]

    start = 0
    while start < len(numbers):
        rest = (nodes[numbers[i]] for i in range(start, len(numbers)))
        taken = leading_batch(rest)
        run = numbers[start : start + len(taken)]
        batch = Batch(taken, slots, partial(within, run))
        yield BuiltBatch(run, *build_runner(batch, partial(_reclaim, taken)))
        start += len(taken)
