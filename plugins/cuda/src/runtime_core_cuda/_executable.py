"""An instantiated graph, some of whose nodes follow a replay's table."""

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
class Step:
    """One node, and the earlier steps that it follows.

    Attributes:
        node: If it varies, a harmless one of its kind.
        vary: Gives the node for a packed table, or None if it has nothing to do.
        spans: The ranges of the table's bytes on which `vary` depends.
    """

    node: GraphNode
    after: tuple[int, ...] = ()
    vary: Callable[[bytes], GraphNode | None] | None = None
    spans: tuple[tuple[int, int], ...] = ()


class Executable:
    """Use it from one thread at a time, with `context` current.

    Attributes:
        handle: Its `CUgraphExec`, which `update` may replace.
    """

    def __init__(self, context: Context, steps: Sequence[Step]) -> None:
        self._context, self._steps = context, steps
        self._watchers: dict[tuple[int, int], list[int]] = defaultdict(list)
        for i, step in enumerate(steps):
            for span in step.spans:
                self._watchers[span].append(i)
        self._table: bytes | None = None
        # What the driver has for each step, if that is known. None is a disabled node.
        self._nodes: dict[int, GraphNode | None] = {}
        self._held = ExitStack()
        self._instantiate([step.node for step in steps])

    def update(self, table: bytes) -> None:
        """Make later launches use a packed table, touching only nodes that change."""
        # If this is interrupted, the next call looks at every node.
        last, self._table = self._table, None
        stale = {
            i
            for (start, stop), steps in self._watchers.items()
            if last is None or table[start:stop] != last[start:stop]
            for i in steps
        }
        try:
            for i in stale:
                self._set(i, self._node(i, table))
        except Refused:
            nodes = [self._node(i, table) for i in range(len(self._steps))]
            self._instantiate(nodes)
        self._table = table

    def close(self) -> None:
        """Destroy it. Launches that are queued still run."""
        self._held.close()

    def _node(self, i: int, table: bytes) -> GraphNode | None:
        step = self._steps[i]
        return step.vary(table) if step.vary else step.node

    def _set(self, i: int, node: GraphNode | None) -> None:
        is_known = i in self._nodes
        old = self._nodes.pop(i, None)
        if not is_known or node != old:
            handle = self._handles[i]
            with self._entered(self._steps[i].node.context):
                # First, as no manual promises that a disabled node takes an update.
                if not is_known or (old is None) != (node is None):
                    self._context.call(
                        cu.cuGraphNodeSetEnabled, self.handle, handle, node is not None
                    )
                if node is not None:
                    node.update(self.handle, handle)
        self._nodes[i] = node

    def _instantiate(self, nodes: Sequence[GraphNode | None]) -> None:
        call, handles = self._context.call, list[Any]()
        with ExitStack() as held:
            # Updates name the nodes of the graph, so it must outlive the executable.
            graph = call(cu.cuGraphCreate, 0)
            held.callback(call, cu.cuGraphDestroy, graph)
            for step, node in zip(self._steps, nodes, strict=True):
                after = [handles[i] for i in step.after]
                with self._entered(step.node.context):
                    handles.append((node or step.node).add(graph, after))
            executable = call(cu.cuGraphInstantiate, graph, 0)
            held.callback(call, cu.cuGraphExecDestroy, executable)
            for handle, node in zip(handles, nodes, strict=True):
                if node is None:
                    call(cu.cuGraphNodeSetEnabled, executable, handle, False)
            previous, self._held = self._held, held.pop_all()
            self.handle, self._handles = executable, handles
            self._nodes = dict(enumerate(nodes))
        previous.close()

    def _entered(self, context: Context) -> AbstractContextManager[object]:
        return _CURRENT if context is self._context else context
