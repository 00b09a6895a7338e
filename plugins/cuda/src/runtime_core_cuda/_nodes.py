"""The kinds of node in a CUDA graph. A node's context must be current to use it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cu

from runtime_core import ir
from runtime_core_cuda._context import Context
from runtime_core_cuda._function import Function
from runtime_core_cuda._stream import Event


@dataclass(slots=True)
class GraphNode(ABC):
    context: Context

    @abstractmethod
    def add(self, graph: Any, after: list[Any]) -> Any:
        """Add the node to a `CUgraph` after some distinct nodes; return its handle."""

    def update(self, executable: Any, handle: Any) -> None:
        """Give the node `handle` of an instantiated graph this node's parameters."""
        raise NotImplementedError


@dataclass(slots=True)
class KernelNode(GraphNode):
    function: Function
    grid: ir.Dim3
    data: bytes

    def add(self, graph: Any, after: list[Any]) -> Any:
        return self.function.call_with_node(
            self.grid, self.data, cu.cuGraphAddKernelNode, graph, after, len(after)
        )

    def update(self, executable: Any, handle: Any) -> None:
        self.function.call_with_node(
            self.grid, self.data, cu.cuGraphExecKernelNodeSetParams, executable, handle
        )


@dataclass(slots=True)
class MemcpyNode(GraphNode):
    dst: int
    src: int
    nbytes: int

    def add(self, graph: Any, after: list[Any]) -> Any:
        return self._call(cu.cuGraphAddMemcpyNode, graph, after, len(after))

    def update(self, executable: Any, handle: Any) -> None:
        self._call(cu.cuGraphExecMemcpyNodeSetParams, executable, handle)

    def _call(self, function: Any, *args: Any) -> Any:
        # The pitches stay 0. If they were set to the size, the driver would refuse
        # copies of 2 GiB or more.
        copy = cu.CUDA_MEMCPY3D()
        copy.dstMemoryType = copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.dstDevice, copy.srcDevice = self.dst, self.src
        copy.WidthInBytes, copy.Height, copy.Depth = self.nbytes, 1, 1
        return self.context.call(function, *args, copy, self.context.handle)


@dataclass(slots=True)
class MemsetNode(GraphNode):
    dst: int
    pattern: bytes
    nbytes: int

    def add(self, graph: Any, after: list[Any]) -> Any:
        fill = cu.CUDA_MEMSET_NODE_PARAMS()
        fill.dst, fill.value = self.dst, int.from_bytes(self.pattern, "little")
        fill.elementSize = len(self.pattern)
        fill.width, fill.height = self.nbytes // len(self.pattern), 1
        return self.context.call(
            cu.cuGraphAddMemsetNode, graph, after, len(after), fill, self.context.handle
        )


@dataclass(slots=True)
class EmptyNode(GraphNode):
    """Does nothing, but keeps the nodes before it ahead of the nodes after it."""

    def add(self, graph: Any, after: list[Any]) -> Any:
        return self.context.call(cu.cuGraphAddEmptyNode, graph, after, len(after))


@dataclass(slots=True)
class StampNode(GraphNode):
    """Records an event, so that a profile can time the node next to it."""

    event: Event

    def add(self, graph: Any, after: list[Any]) -> Any:
        return self.context.call(
            cu.cuGraphAddEventRecordNode, graph, after, len(after), self.event.handle
        )
