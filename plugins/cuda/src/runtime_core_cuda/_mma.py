"""Tensor cores: the `mma.sync` instructions, with the layouts of the PTX manual."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from runtime_core import ir

# Each row has the first architecture with the instruction, its k, and PTX's names for
# the types of the operands and the accumulator.
_INSTRUCTIONS = [
    (80, 16, "f16", "f32"),
    (80, 16, "f16", "f16"),
    (80, 16, "bf16", "f32"),
    (75, 8, "f16", "f32"),
    (75, 8, "f16", "f16"),
    (80, 8, "tf32", "f32"),
    (89, 32, "e4m3", "f32"),
    (89, 32, "e5m2", "f32"),
]
_DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "tf32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
_ROWS = ((1, 0), (2, 0), (4, 0))


def _describe(k: int, operand: str, accumulator: str) -> ir.Mma:
    """Build an instruction with its layouts.

    Four lanes share a row, and each register holds elements that are adjacent along k.
    """
    import ml_dtypes  # noqa: F401  (it teaches NumPy the names of its types)

    dtype = np.dtype(_DTYPES[operand])
    packed = 4 // dtype.itemsize
    lanes = ((0, packed), (0, 2 * packed), *_ROWS)
    within = tuple((0, step) for step in (1, 2) if step < packed)
    beyond = ((0, 4 * packed),) * (k > 4 * packed)
    a = ir.Layout(lanes, (*within, (8, 0), *beyond))
    b = ir.Layout(*(tuple((y, x) for x, y in s) for s in (lanes, within + beyond)))
    c = ir.Layout(((0, 2), (0, 4), *_ROWS), ((0, 1), (8, 0)))
    total = np.dtype(_DTYPES[accumulator])
    return ir.Mma(16, 8, k, dtype, total, a, b, c, operand == "tf32")


@cache
def _opcodes(architecture: int) -> dict[ir.Mma, str]:
    return {
        _describe(k, x, y): f"mma.sync.aligned.m16n8k{k}.row.col.{y}.{x}.{x}.{y}"
        for first, k, x, y in _INSTRUCTIONS
        if architecture >= first
    }


def mmas(architecture: int) -> tuple[ir.Mma, ...]:
    """Return an architecture's matrix instructions, best first."""
    return tuple(_opcodes(architecture))


def mma_statement(
    mma: ir.Mma, architecture: int, operands: Sequence[str], results: Sequence[str]
) -> str:
    """Return statements that run an `mma`. Small floats are held as their bits."""
    b_start, c_start = mma.a.length, mma.a.length + mma.b.length
    a, b = operands[:b_start], operands[b_start:c_start]
    inputs = [_registers(a, mma.dtype), _registers(b, mma.dtype)]
    if mma.tf32:
        inputs = [[f"{x} & 0xffffe000u" for x in part] for part in inputs]
    is_half = mma.accumulator.itemsize == 2
    c = (
        _registers(operands[c_start:], mma.accumulator)
        if is_half
        else operands[c_start:]
    )
    c_type, c_constraint = ("u32", "r") if is_half else ("f32", "f")

    numbers = iter(range(len(c) + sum(map(len, inputs))))
    d_list, a_list, b_list = (
        "{" + ", ".join(f"%{next(numbers)}" for _ in part) + "}"
        for part in (c, *inputs)
    )
    outputs = ", ".join(f'"+{c_constraint}"(d[{i}])' for i in range(len(c)))
    lines = [
        f"{c_type} d[] = {{{', '.join(c)}}};",
        f'asm volatile("{_opcodes(architecture)[mma]} "',
        f'    "{d_list}, {a_list}, {b_list}, {d_list};"',
        f"    : {outputs}",
        "    : " + ", ".join(f'"r"({x})' for part in inputs for x in part) + ");",
    ]
    for i, result in enumerate(results):
        value = f"(u16)(d[{i // 2}] >> {16 * (i % 2)})" if is_half else f"d[{i}]"
        lines.append(f"{result} = {value};")
    return "{\n" + "".join(f"    {line}\n" for line in lines) + "}"


def _registers(elements: Sequence[str], dtype: ir.DType) -> list[str]:
    """Return expressions that pack the elements into 32-bit words, low bits first."""
    if dtype.itemsize == 4:
        return [f"__float_as_uint({x})" for x in elements]
    packed, bits = 4 // dtype.itemsize, 8 * dtype.itemsize
    return [
        " | ".join(
            f"(u32){x} << {bits * i}" for i, x in enumerate(elements[at:][:packed])
        )
        for at in range(0, len(elements), packed)
    ]
