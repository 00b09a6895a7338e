"""Lazy float32 tensors with reverse-mode gradients. Operations only build a graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import runtime_core as rc

Shape = tuple[int, ...]


class Tensor:
    """A node of the graph. `compiler.realize` computes it, and makes it a leaf.

    Attributes:
        op: "data" or "const" for a leaf; "reshape", "expand" or "permute", which only
            move elements; "sum" or "amax"; or an elementwise op of the IR.
        arg: The buffer, the number, the order of the axes, or the reduced axis.
    """

    def __init__(
        self, op: str, shape: Shape, sources: Sequence[Tensor] = (), arg: Any = None
    ) -> None:
        self.op, self.shape, self.sources, self.arg = op, shape, tuple(sources), arg

    @staticmethod
    def of(value: Tensor | rc.Buffer | float) -> Tensor:
        if isinstance(value, rc.Buffer):
            if value.dtype != np.float32:
                raise TypeError(f"tensors are float32, and this is {value!r}")
            return Tensor("data", value.shape, arg=value)
        return value if isinstance(value, Tensor) else Tensor("const", (), arg=value)

    def reshape(self, *shape: int) -> Tensor:
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"the shape {self.shape} cannot become {shape}")
        return self if shape == self.shape else Tensor("reshape", shape, [self])

    def expand(self, shape: Shape) -> Tensor:
        """Broadcast, as NumPy does."""
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"the shape {self.shape} cannot be broadcast to {shape}")
        padded = self.reshape(*[1] * (len(shape) - len(self.shape)), *self.shape)
        return padded if padded.shape == shape else Tensor("expand", shape, [padded])

    def permute(self, *order: int) -> Tensor:
        if sorted(order) != list(range(len(self.shape))):
            raise ValueError(f"{order} is not an order of the axes of {self.shape}")
        return Tensor("permute", tuple(self.shape[i] for i in order), [self], order)

    def sum(self, axis: int) -> Tensor:
        """Sum along an axis, which stays in the shape with a length of 1."""
        return self._reduce("sum", axis)

    def max(self, axis: int) -> Tensor:
        """The maximum along an axis, which stays in the shape with a length of 1."""
        return self._reduce("amax", axis)

    def mean(self) -> Tensor:
        size = math.prod(self.shape)
        return self.reshape(size).sum(0).reshape() / size

    def exp(self) -> Tensor:
        return elementwise("exp", self)

    def log(self) -> Tensor:
        return elementwise("log", self)

    def tanh(self) -> Tensor:
        return elementwise("tanh", self)

    def __neg__(self) -> Tensor:
        return elementwise("neg", self)

    def __add__(self, other: Tensor | float) -> Tensor:
        return elementwise("add", self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return elementwise("sub", self, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return elementwise("mul", self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return elementwise("div", self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        # Fusion makes this one loop, so the products never reach memory.
        (rows, inner), (_, columns) = self.shape, other.shape
        products = self.reshape(rows, inner, 1) * other.reshape(1, inner, columns)
        return products.sum(1).reshape(rows, columns)

    def _reduce(self, op: str, axis: int) -> Tensor:
        axis = range(len(self.shape))[axis]
        shape = (*self.shape[:axis], 1, *self.shape[axis + 1 :])
        return Tensor(op, shape, [self], axis)


def elementwise(op: str, *operands: Tensor | float) -> Tensor:
    tensors = [Tensor.of(operand) for operand in operands]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return Tensor(op, shape, [tensor.expand(shape) for tensor in tensors])


def in_order(roots: Iterable[Tensor]) -> list[Tensor]:
    """All that the roots depend on, each node after its sources."""
    done: dict[Tensor, None] = {}
    pending = list(roots)
    while pending:
        if missing := [s for s in pending[-1].sources if s not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)


def gradients(output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of the sum of `output` for each input. Call it before `realize`."""
    found = {output: Tensor.of(1.0).expand(output.shape)}
    for node in reversed(in_order([output])):
        if node.sources and node in found:
            for source, part in zip(
                node.sources, _pull_back(node, found[node]), strict=True
            ):
                found[source] = found[source] + part if source in found else part
    return [found.get(x) or Tensor.of(0.0).expand(x.shape) for x in inputs]


def _pull_back(y: Tensor, g: Tensor) -> list[Tensor]:
    """Given the gradient `g` of `y`, return what it adds to each source's gradient."""
    a, b = y.sources[0], y.sources[-1]
    match y.op:
        case "add":
            return [g, g]
        case "sub":
            return [g, -g]
        case "mul":
            return [g * b, g * a]
        case "div":
            return [g / b, -g * y / b]
        case "neg":
            return [-g]
        case "exp":
            return [g * y]
        case "log":
            return [g / a]
        case "tanh":
            return [g - g * y * y]
        case "sum":
            return [g.expand(a.shape)]
        case "amax":
            is_largest = elementwise("eq", a, y)
            return [is_largest * (g / is_largest.sum(y.arg))]
        case "reshape":
            return [g.reshape(*a.shape)]
        case "permute":
            return [g.permute(*map(y.arg.index, range(len(y.arg))))]
        case "expand":
            for axis, length in enumerate(a.shape):
                g = g if length == y.shape[axis] else g.sum(axis)
            return [g]
    raise ValueError(f"{y.op} has no gradient")
