"""The GPUs that the emulator can imitate. No layout here was checked on hardware."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from runtime_core import ir

# Takes a lane and an index `i`, and returns the (row, column) of the matrix that
# element `i` of that lane's fragment holds.
Formula: TypeAlias = Callable[[int, int], tuple[int, int]]


def _mmas(
    shape: tuple[int, int, int],
    lanes: int,
    formulas: tuple[Formula, Formula, Formula],
    types: str,
    copies: int = 1,
) -> list[ir.Mma]:
    """Return an instruction for each "operand:accumulator" pair in `types`."""
    import ml_dtypes  # noqa: F401  (it teaches NumPy the names of its types)

    m, n, k = shape
    lengths = (m * k * copies // lanes, k * n * copies // lanes, m * n // lanes)
    a, b, c = map(partial(_layout, lanes), formulas, lengths)
    found = []
    for operand, _, accumulator in (pair.partition(":") for pair in types.split()):
        dtype = np.dtype("float32" if operand == "tf32" else operand)
        found.append(
            ir.Mma(m, n, k, dtype, np.dtype(accumulator), a, b, c, operand == "tf32")
        )
    return found


def _layout(lanes: int, formula: Formula, length: int) -> ir.Layout:
    return ir.Layout.of(formula, lanes, length)


def _transposed(formula: Formula) -> Formula:
    return lambda lane, i: formula(lane, i)[::-1]


def _mma_sync(k: int, packed: int, types: str) -> list[ir.Mma]:
    """NVIDIA: four lanes share a row, and a register has `packed` adjacent columns."""

    def a(lane: int, i: int) -> tuple[int, int]:
        register, part = divmod(i, packed)
        row = lane // 4 + 8 * (register % 2)
        return row, (lane % 4 + 4 * (register // 2)) * packed + part

    def b(lane: int, i: int) -> tuple[int, int]:
        register, part = divmod(i, packed)
        return (lane % 4 + 4 * register) * packed + part, lane // 4

    def c(lane: int, i: int) -> tuple[int, int]:
        return lane // 4 + 8 * (i // 2), 2 * (lane % 4) + i % 2

    return _mmas((16, 8, k), 32, (a, b, c), types)


def _in_runs(lanes: int, run: int) -> Formula:
    """AMD: each lane of a set of 16 has one row. The sets alternate in columns.

    Each set holds `run` consecutive columns, and then the next set takes over.
    """
    return lambda lane, i: (
        lane % 16,
        i // run * run * (lanes // 16) + lane // 16 * run + i % run,
    )


def _amd(lanes: int, k: int, k_run: int, m_run: int, types: str) -> list[ir.Mma]:
    a, c = _in_runs(lanes, k_run), _transposed(_in_runs(lanes, m_run))
    return _mmas((16, 16, k), lanes, (a, _transposed(a), c), types)


def _rdna3(types: str) -> list[ir.Mma]:
    """AMD RDNA 3: the upper 16 lanes repeat the operands of the lower 16."""

    def a(lane: int, i: int) -> tuple[int, int]:
        return lane % 16, i

    formulas = (a, _transposed(a), _transposed(_in_runs(32, 1)))
    return _mmas((16, 16, 16), 32, formulas, types, copies=2)


def _simdgroup(types: str) -> list[ir.Mma]:
    """Apple: eight lanes hold a 4 x 4 quarter, and each has two adjacent columns."""

    def cell(lane: int, i: int) -> tuple[int, int]:
        quarter, pair = divmod(lane, 8)
        return quarter // 2 * 4 + pair // 2, quarter % 2 * 4 + pair % 2 * 2 + i

    return _mmas((8, 8, 8), 32, (cell, cell, cell), types)


_HALF = "float16:float32 float16:float16"
_BRAIN = "bfloat16:float32 bfloat16:bfloat16"
_TO_SINGLE = "float16:float32 bfloat16:float32"
_FP8 = "float8_e4m3fn:float32 float8_e5m2:float32"
_FP8_FNUZ = "float8_e4m3fnuz:float32 float8_e5m2fnuz:float32"


def _sm_75() -> list[ir.Mma]:
    return _mma_sync(8, 2, _HALF)


def _sm_80() -> list[ir.Mma]:
    deep = _mma_sync(16, 2, f"{_HALF} bfloat16:float32")
    return deep + _sm_75() + _mma_sync(8, 1, "tf32:float32")


def _cdna3(fp8: str) -> list[ir.Mma]:
    return _amd(64, 16, 4, 4, _TO_SINGLE) + _amd(64, 32, 8, 4, fp8)


def _cdna4() -> list[ir.Mma]:
    return _amd(64, 32, 8, 4, _TO_SINGLE) + _amd(64, 128, 16, 4, _FP8) + _cdna3(_FP8)


@dataclass(frozen=True)
class Target:
    """The properties of one GPU. `mmas` returns its matrix instructions, best first."""

    subgroup_size: int
    shared_kib: int
    mmas: Callable[[], list[ir.Mma]]
    has_float64: bool = True


def generic(subgroup_size: int) -> Target:
    """Return a target that imitates no particular GPU."""
    return Target(subgroup_size, 256, lambda: list(ir.portable_mmas(subgroup_size)))


TARGETS = {
    "generic": generic(32),
    "sm_75": Target(32, 64, _sm_75),
    "sm_80": Target(32, 163, _sm_80),
    "sm_89": Target(32, 99, lambda: _sm_80() + _mma_sync(32, 4, _FP8)),
    "gfx1100": Target(32, 64, lambda: _rdna3(f"{_HALF} bfloat16:float32 int8:int32")),
    "gfx1201": Target(32, 64, lambda: _amd(32, 16, 4, 8, f"{_HALF} {_BRAIN}")),
    "gfx942": Target(64, 64, lambda: _cdna3(_FP8_FNUZ)),
    "gfx950": Target(64, 160, _cdna4),
    "metal": Target(
        32,
        32,
        lambda: _simdgroup(f"float32:float32 {_HALF} {_BRAIN}"),
        has_float64=False,
    ),
}
