"""An instantiated CUDA graph, whose varying nodes the host updates for each replay."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cu

from runtime_core_cuda._context import Context, Refused
from runtime_core_cuda._nodes import GraphNode

_CURRENT = nullcontext()


@dataclass(frozen=True, slots=True)
class OrderedNode:
    """A node of a CUDA graph, with its dependencies and the way in which it varies.

    Attributes:
        node: The node. If it varies, this is a harmless stand-in of the same kind.
        after: The indices of the earlier nodes that it must follow.
        vary: For a node that varies, takes a packed table and returns the node for that
            replay, or None if the node has nothing to do.
        spans: The ranges of the table's bytes that `vary` reads.
    """

    node: GraphNode
    after: tuple[int, ...] = ()
    vary: Callable[[bytes], GraphNode | None] | None = None
    spans: tuple[tuple[int, int], ...] = ()


class Executable:
    """An instantiated graph. Use it from one thread at a time, with `context` current.

    Attributes:
        handle: Its `CUgraphExec`, which `update` may replace.
    """

    def __init__(self, context: Context, nodes: Sequence[OrderedNode]) -> None:
        self._context, self._nodes = context, nodes
        self._watchers: dict[tuple[int, int], list[int]] = defaultdict(list)
        for i, ordered in enumerate(nodes):
            for span in ordered.spans:
                self._watchers[span].append(i)
        self._table: bytes | None = None
        # Each node as the driver now has it, where None means that it is disabled. An
        # entry is missing if an update of that node was interrupted.
        self._current: dict[int, GraphNode | None] = {}
        self._held = ExitStack()
        self._instantiate([ordered.node for ordered in nodes])

    def update(self, table: bytes) -> None:
        """Make later launches use this packed table, updating only what changes."""
        # Forget the last table until the update is complete. If it is interrupted, the
        # next call then checks every node.
        last, self._table = self._table, None
        stale = {
            i
            for (start, stop), watchers in self._watchers.items()
            if last is None or table[start:stop] != last[start:stop]
            for i in watchers
        }
        try:
            for i in stale:
                self._set(i, self._node(i, table))
        except Refused:
            current = [self._node(i, table) for i in range(len(self._nodes))]
            self._instantiate(current)
        self._table = table

    def close(self) -> None:
        """Destroy the graph. Launches that are already queued still run."""
        self._held.close()

    def _node(self, i: int, table: bytes) -> GraphNode | None:
        ordered = self._nodes[i]
        return ordered.vary(table) if ordered.vary else ordered.node

    def _set(self, i: int, node: GraphNode | None) -> None:
        is_known = i in self._current
        old = self._current.pop(i, None)
        if not is_known or node != old:
            handle = self._handles[i]
            with self._entered(self._nodes[i].node.context):
                # Enable the node first, as NVIDIA does not promise that a disabled node
                # can be updated.
                if not is_known or (old is None) != (node is None):
                    self._context.call(
                        cu.cuGraphNodeSetEnabled, self.handle, handle, node is not None
                    )
                if node is not None:
                    node.update(self.handle, handle)
        self._current[i] = node

    def _instantiate(self, current: Sequence[GraphNode | None]) -> None:
        call, handles = self._context.call, list[Any]()
        with ExitStack() as held:
            # Updates refer to the nodes of this graph, so it must outlive the
            # executable.
            graph = call(cu.cuGraphCreate, 0)
            held.callback(call, cu.cuGraphDestroy, graph)
            for ordered, node in zip(self._nodes, current, strict=True):
                after = [handles[i] for i in ordered.after]
                with self._entered(ordered.node.context):
                    handles.append((node or ordered.node).add(graph, after))
            executable = call(cu.cuGraphInstantiate, graph, 0)
            held.callback(call, cu.cuGraphExecDestroy, executable)
            for handle, node in zip(handles, current, strict=True):
                if node is None:
                    call(cu.cuGraphNodeSetEnabled, executable, handle, False)
            previous, self._held = self._held, held.pop_all()
            self.handle, self._handles = executable, handles
            self._current = dict(enumerate(current))
        previous.close()

    def _entered(self, context: Context) -> AbstractContextManager[object]:
        return _CURRENT if context is self._context else context
