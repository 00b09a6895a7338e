"""Divides nodes into batches, and builds the runner of each batch.

The core does this for every recorded step. So does a plugin that forwards work to
another plugin's driver.
"""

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
    """Return the runner that a node is offered to.

    A node that its device's runner does not take goes to `SequentialRunner`. The
    exception is a transfer, for which the result is None unless both devices have the
    same runner and it takes transfers.
    """
    runner: type[GraphRunner] | None = node.driver.graph_runner
    if node.driver is node.target:
        is_taken = runner and isinstance(node, runner.node_types)
        return runner if is_taken else SequentialRunner
    is_shared = runner is node.target.graph_runner
    return runner if runner and is_shared and runner.takes_transfers else None


def leading_batch(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes of the first batch.

    Those are the first node, and as many after it as its runner accepts. The result is
    empty only if `nodes` is. This consumes at most one node more than it returns.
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
    """Build the runner of a batch whose nodes came from `leading_batch`.

    Args:
        reclaim: Frees what memory it can. It is called if the runner refuses the batch
            for lack of memory, and the runner is then tried once more.

    Returns:
        The runner, and None. If the device's runner turned the batch down, the result
            is a `SequentialRunner` and the reason.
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
