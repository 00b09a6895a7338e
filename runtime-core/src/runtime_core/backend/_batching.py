"""Dividing nodes among runners, for the core and for plugins that take its place."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from runtime_core._base._float_mode import keeping_subnormals
from runtime_core.backend._graph import (
    Batch,
    BatchRefused,
    GraphRunner,
    Node,
    SequentialRunner,
)


def runner_for(node: Node) -> type[GraphRunner] | None:
    """The runner that a node is offered to. None for a transfer that none takes."""
    runner = node.driver.graph_runner
    if node.driver is node.target:
        is_taken = runner and isinstance(node, runner.node_types)
        return runner if is_taken else SequentialRunner
    is_shared = runner is node.target.graph_runner
    return runner if runner and is_shared and runner.takes_transfers else None


def leading_batch(nodes: Iterable[Node]) -> list[Node]:
    """The first node, if any, and as many after it as its runner accepts.

    This takes at most one more from `nodes`.
    """
    rest = iter(nodes)
    taken = list(itertools.islice(rest, 1))
    if taken and (runner := _acceptor(first := taken[0])):
        for node in rest:
            if runner_for(node) is not runner or not runner.accepts(first, node):
                break
            taken.append(node)
    return taken


@keeping_subnormals
def build_runner(
    batch: Batch, reclaim: Callable[[], None]
) -> tuple[GraphRunner, str | None]:
    """The runner of what `leading_batch` gave, and why not the device's own, if not.

    `reclaim` frees what memory it can, before a refusal for want of it is tried again.
    """
    first = batch.nodes[0]
    runner = _acceptor(first)
    if runner is None:
        offered = runner_for(first)
        name = offered.__name__ if offered else "the device's runner"
        return SequentialRunner(batch), f"{name} did not accept it"
    try:
        try:
            return runner(batch), None
        except BatchRefused as refusal:
            if not isinstance(refusal.__cause__, MemoryError):
                raise
        reclaim()
        return runner(batch), None
    except BatchRefused as refusal:
        why = f"{runner.__name__} refused it: {refusal.message}"
        return SequentialRunner(batch), why


def _acceptor(first: Node) -> type[GraphRunner] | None:
    runner = runner_for(first)
    return runner if runner and runner.accepts(first, first) else None
