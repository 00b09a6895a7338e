"""Matrix instructions, and how their operands are spread over a subgroup's lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from runtime_core._base._errors import CompileError
from runtime_core.dtypes import (
    BY_NAME,
    F16,
    F32,
    F64,
    FLOATS,
    I8,
    I32,
    NAMES,
    SMALL_FLOATS,
    DType,
)

Cell: TypeAlias = tuple[int, int]

_MAX_BITS = 16


@dataclass(frozen=True)
class Layout:
    """Which cell of a matrix each element of each lane's fragment holds.

    A *fragment* is the part of a matrix that one lane holds. To find a cell, start at
    (0, 0), and add a step for each bit that is set in the lane's number and in the
    element's. With a step of (0, 0), several lanes hold the same cell.

    Attributes:
        lane_steps: The (row, column) step for each bit of the lane, lowest first.
        element_steps: The same for each bit of the element's index.
    """

    lane_steps: tuple[Cell, ...]
    element_steps: tuple[Cell, ...]

    @staticmethod
    def of(formula: Callable[[int, int], Cell], lanes: int, length: int) -> Layout:
        """The layout in which `formula(lane, element)` is the (row, column)."""
        layout = Layout(
            tuple(formula(1 << bit, 0) for bit in range(lanes.bit_length() - 1)),
            tuple(formula(0, 1 << bit) for bit in range(length.bit_length() - 1)),
        )
        places = ((lane, i) for lane in range(lanes) for i in range(length))
        if any(layout.cell(*place) != formula(*place) for place in places):
            raise CompileError("a layout must be a sum of one step for each bit")
        return layout

    @property
    def lanes(self) -> int:
        """The number of lanes over which the matrix is spread."""
        return 1 << len(self.lane_steps)

    @property
    def length(self) -> int:
        """The number of elements in one lane's fragment."""
        return 1 << len(self.element_steps)

    def cell(self, lane: int, element: int) -> Cell:
        """The row and the column that an element of a lane's fragment holds."""
        number = element * self.lanes + lane
        steps = enumerate((*self.lane_steps, *self.element_steps))
        taken = [step for bit, step in steps if number >> bit & 1]
        return sum(row for row, _ in taken), sum(column for _, column in taken)


@dataclass(frozen=True, repr=False)
class Mma:
    """One subgroup's `a @ b + c`, where `a` is m x k, `b` is k x n, and `c` is m x n.

    Attributes:
        dtype: The type of the elements of `a` and `b`.
        accumulator: The dtype of `c` and of the result, which has the layout of `c`.
        a: The layout of the left operand.
        b: The layout of the right operand.
        c: The layout of the accumulator.
        tf32: Whether float32 operands lose their low 13 bits.
    """

    m: int
    n: int
    k: int
    dtype: DType
    accumulator: DType
    a: Layout
    b: Layout
    c: Layout
    tf32: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """(m, n, k)."""
        return self.m, self.n, self.k

    def _is_valid(self) -> bool:
        """Whether the types go together, and each layout covers its matrix."""
        m, n, k = self.shape
        kinds = {self.dtype in FLOATS, self.accumulator in FLOATS}
        return (
            len(kinds) == 1
            and min(self.dtype.itemsize, 2) <= self.accumulator.itemsize
            and (self.dtype == F32 or not self.tf32)
            and all(
                layout.lanes == self.c.lanes and _covers(layout, rows, columns)
                for layout, rows, columns in [
                    (self.a, m, k),
                    (self.b, k, n),
                    (self.c, m, n),
                ]
            )
        )

    def __repr__(self) -> str:
        source = "tf32" if self.tf32 else self.dtype
        return f"{self.m}x{self.n}x{self.k} {source} -> {self.accumulator}"


def _covers(layout: Layout, rows: int, columns: int) -> bool:
    steps = (*layout.lane_steps, *layout.element_steps)
    wanted = [(1 << bit, 0) for bit in range(rows.bit_length() - 1)]
    wanted += [(0, 1 << bit) for bit in range(columns.bit_length() - 1)]
    return (
        len(steps) <= _MAX_BITS
        and 1 << len(wanted) == rows * columns
        and sorted(step for step in steps if step != (0, 0)) == sorted(wanted)
    )


def mma_to_dict(mma: Mma) -> dict[str, Any]:
    """An instruction as it stands in the text form and in JSON."""
    layouts = {"a": mma.a, "b": mma.b, "c": mma.c}
    return {
        "shape": mma.shape,
        "dtype": NAMES[mma.dtype],
        "accumulator": NAMES[mma.accumulator],
        "tf32": mma.tf32,
    } | {key: [it.lane_steps, it.element_steps] for key, it in layouts.items()}


def mma_from_dict(data: dict[str, Any]) -> Mma:
    """Undo `mma_to_dict`. Bad data raises `KeyError`, `TypeError` or `ValueError`."""
    m, n, k = map(int, data["shape"])
    a, b, c = (
        Layout(*(tuple((int(r), int(c)) for r, c in steps) for steps in data[key]))
        for key in "abc"
    )
    dtypes = BY_NAME[data["dtype"]], BY_NAME[data["accumulator"]]
    return Mma(m, n, k, *dtypes, a, b, c, bool(data["tf32"]))


@cache
def portable_mmas(lanes: int) -> tuple[Mma, ...]:
    """The instructions of a device that has no tensor cores.

    Each lane holds the whole rows of `a` and columns of `b` that its part of `c` needs,
    so lanes exchange nothing.
    """
    types = [(t, F32) for t in (F32, *sorted(SMALL_FLOATS, key=str))]
    bf16 = BY_NAME["bfloat16"]
    types += [(F16, F16), (bf16, bf16), (F64, F64), (I8, I32)]
    shapes = [(8, 8, 8), (16, 8, 8), (16, 8, 16), (16, 16, 16)]
    return tuple(
        Mma(m, n, k, dtype, accumulator, *_portable_layouts(m, n, k, lanes))
        for m, n, k in shapes
        if m * n >= lanes
        for dtype, accumulator in types
    )


def _portable_layouts(
    m: int, n: int, k: int, lanes: int
) -> tuple[Layout, Layout, Layout]:
    across = min(lanes, n)
    down, columns = lanes // across, n // across

    def c(lane: int, i: int) -> Cell:
        return (
            i // columns * down + lane // across,
            i % columns * across + lane % across,
        )

    return (
        Layout.of(
            lambda t, i: (c(t, i // k * columns)[0], i % k), lanes, m // down * k
        ),
        Layout.of(lambda t, i: (i % k, c(t, i // k)[1]), lanes, columns * k),
        Layout.of(c, lanes, m * n // lanes),
    )


def find_mma(
    offered: Sequence[Mma],
    dtype: DType,
    accumulator: DType,
    shape: Sequence[int] | None,
    tf32: bool,
) -> Mma:
    """The first instruction that fits. With `tf32`, such ones are allowed and win."""
    fitting = [
        mma
        for mma in offered
        if (mma.dtype, mma.accumulator) == (dtype, accumulator)
        and (shape is None or tuple(shape) == mma.shape)
    ]
    if allowed := [mma for mma in fitting if tf32 or not mma.tf32]:
        return max(allowed, key=lambda mma: mma.tf32)
    size = "x".join(map(str, shape)) + " " if shape else ""
    error = lacking(f"{size}{dtype} -> {accumulator}", offered)
    if fitting:
        error.hint = f"pass tf32=True if 10 fraction bits are enough; {error.hint}"
    raise error


def lacking(wanted: object, offered: Sequence[Mma]) -> CompileError:
    """The error for an instruction that a device does not have."""
    return CompileError(
        f"this device has no matrix instruction {wanted}",
        hint="it has (m x n x k):" + "".join(f"\n    {mma}" for mma in offered),
    )
