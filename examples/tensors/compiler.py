"""From a graph of tensors to fused kernels in IR, and a schedule that runs them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Sequence

from tensor import Shape, Tensor, in_order

import runtime_core as rc
from runtime_core import ir

# These ops compute nothing. They only change where an element is found.
MOVES = ("reshape", "expand", "permute")
# The IR's op that combines two values, and the value to start from.
REDUCTIONS = {"sum": ("add", 0.0), "amax": ("max", -math.inf)}


def realize(*tensors: Tensor, device: rc.Device) -> list[rc.Buffer]:
    """Compute the tensors, which become leaves, and return their buffers."""
    commands, memory = schedule(tensors, device)
    wanted = {t: p for t in tensors if isinstance(p := memory[t], rc.Placeholder)}
    buffers = rc.run_schedule(commands, outputs=wanted.values())
    for tensor, placeholder in wanted.items():
        tensor.op, tensor.sources, tensor.arg = "data", (), buffers[placeholder]
    return [tensor.arg for tensor in tensors]


def schedule(
    roots: Sequence[Tensor], device: rc.Device
) -> tuple[list[rc.Launch], dict[Tensor, rc.Buffer | rc.Placeholder]]:
    """Return a launch for each tensor that needs memory, and each tensor's memory."""
    order = in_order(roots)
    stored = choose_stored(order, roots)
    memory = {node: node.arg for node in order if node.op == "data"}
    commands = []
    for node in order:
        if node in stored and node not in memory:
            kernel = Fusion(node, memory)
            memory[node] = rc.Placeholder(node.shape, "float32", device, name=node.op)
            args = [memory[t].reshape(math.prod(t.shape)) for t in kernel.arrays]
            commands.append(rc.Launch(kernel.ir, args, over=args[0].shape))
    return commands, memory


def choose_stored(order: Sequence[Tensor], roots: Sequence[Tensor]) -> set[Tensor]:
    """The tensors that get memory: the roots, and any that would be computed twice.

    Every other tensor is fused into the kernel that reads it.
    """
    reads: Counter[Tensor] = Counter()
    for node in reversed(order):
        # A move costs nothing, so each read of it is a read of its source.
        times = reads[node] + (node in roots) if node.op in MOVES else 1
        for source in node.sources:
            reads[source] += 2 if node.op == "expand" else times
    repeated = (n for n in order if reads[n] > 1 and n.sources and n.op not in MOVES)
    return {*roots, *repeated}


class Fusion:
    """The kernel that computes one element of a tensor from those that are in memory.

    Attributes:
        arrays: The kernel's parameters: its result, and then what it loads.
    """

    def __init__(self, root: Tensor, in_memory: Container[Tensor]) -> None:
        self._in_memory = in_memory
        self._b = b = ir.Builder(f"fused_{root.op}")
        self.arrays = {root: b.buffer("out", "float32")}
        position = b.position("global_id", 0)
        value = self._element(root, self._split(position, root.shape))
        b.store(self.arrays[root], [position], value)
        self.ir = b.finish()

    def _element(self, node: Tensor, index: Sequence[ir.Value]) -> ir.Value:
        b = self._b
        if node in self._in_memory:
            if node not in self.arrays:
                self.arrays[node] = b.buffer(f"in{len(self.arrays)}", "float32")
            return b.load(self.arrays[node], [self._join(index, node.shape)])
        if node.op == "const":
            return b.const(node.arg, "float32")
        if node.op in MOVES:
            return self._element(node.sources[0], self._moved(node, index))
        if node.op in REDUCTIONS:
            return self._reduced(node, index)
        operands = [self._element(source, index) for source in node.sources]
        return b.cast(b.op(node.op, *operands), "float32")

    def _moved(self, node: Tensor, index: Sequence[ir.Value]) -> list[ir.Value]:
        """The index in the source of a move, for an index into its result."""
        shape = node.sources[0].shape
        if node.op == "reshape":
            return self._split(self._join(index, node.shape), shape)
        if node.op == "permute":
            return [index[node.arg.index(axis)] for axis in range(len(shape))]
        return [
            self._int(0) if n == 1 else i for i, n in zip(index, shape, strict=True)
        ]

    def _reduced(self, node: Tensor, index: Sequence[ir.Value]) -> ir.Value:
        b, (source,), axis = self._b, node.sources, node.arg
        op, start = REDUCTIONS[node.op]

        def body(k: ir.Value, total: ir.Value) -> list[ir.Value]:
            element = self._element(source, [*index[:axis], k, *index[axis + 1 :]])
            return [b.op(op, total, element)]

        first, stop, step = map(self._int, (0, source.shape[axis], 1))
        return b.for_(first, stop, step, body, [b.const(start, "float32")])[0]

    def _join(self, index: Sequence[ir.Value], shape: Shape) -> ir.Value:
        position = self._int(0)
        for i, n in zip(index, shape, strict=True):
            position = self._b.op("add", self._b.op("mul", position, self._int(n)), i)
        return position

    def _split(self, position: ir.Value, shape: Shape) -> list[ir.Value]:
        index = []
        for n in map(self._int, reversed(shape)):
            index.append(self._b.op("mod", position, n))
            position = self._b.op("floordiv", position, n)
        return index[::-1]

    def _int(self, value: int) -> ir.Value:
        return self._b.const(value, "int32")
