"""Nodes of one server, handed to the runners of its devices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from runtime_core import ir
from runtime_core.backend import (
    Batch,
    BatchRefused,
    GraphRunner,
    Node,
    SequentialRunner,
)


class Part(NamedTuple):
    """A runner, and the numbers that its nodes have in the whole graph."""

    numbers: Sequence[int]
    runner: GraphRunner


def _runner_of(node: Node) -> type[GraphRunner] | None:
    """The device's own, if it takes this node."""
    runner = node.driver.graph_runner
    if not runner or runner is not node.target.graph_runner:
        return None
    is_offered = runner.takes_transfers or node.driver is node.target
    return runner if is_offered and runner.accepts(node, node) else None


def split_into_parts(
    numbers: Sequence[int],
    nodes: Sequence[Any],
    slots: Sequence[ir.DType | None],
    dependencies: Sequence[Sequence[int]],
) -> Iterator[Part]:
    """The longest runs of these nodes that one runner accepts."""

    def within(run: Sequence[int]) -> list[list[int]]:
        places = {i: place for place, i in enumerate(run)}
        return [
            sorted({places[j] for j in dependencies[i] if j in places}) for i in run
        ]

    start = 0
    while start < len(numbers):
        first, stop = nodes[numbers[start]], start + 1
        runner = _runner_of(first)
        while stop < len(numbers) and _runner_of(nodes[numbers[stop]]) is runner:
            if runner and not runner.accepts(first, nodes[numbers[stop]]):
                break
            stop += 1
        run = numbers[start:stop]
        batch = Batch([nodes[i] for i in run], slots, partial(within, run))
        built: GraphRunner = SequentialRunner(batch)
        with suppress(BatchRefused):
            built = runner(batch) if runner else built
        yield Part(run, built)
        start = stop
