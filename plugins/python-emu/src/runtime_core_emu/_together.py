"""Computes the ops in which threads exchange values: collectives and `mma`."""

from __future__ import annotations

from functools import cache

import numpy as np

from runtime_core import ir
from runtime_core_emu._chunk import Chunk, Values
from runtime_core_emu._numbers import F32, F64, apply, bits, cast


def reduce(chunk: Chunk, code: str, x: Values) -> Values:
    """Compute a sum, minimum, maximum or broadcast over each subgroup or group."""
    scope, _, kind = code.partition("_")
    if kind == "broadcast":
        return x[:, :1]
    width = chunk.width
    if scope == "group":
        width = 1 << (chunk.shape[1] - 1).bit_length()
    wide = x.astype(F32) if x.dtype in ir.SMALL_FLOATS else x
    lanes = chunk.by_subgroup(wide, _identity(kind, wide.dtype), width)
    while lanes.shape[-1] > 1:
        lanes = apply("add" if kind == "sum" else kind, *np.split(lanes, 2, axis=-1))
    return chunk.by_thread(cast(lanes, x.dtype), width)


def _identity(kind: str, dtype: ir.DType) -> float:
    if dtype in ir.FLOATS:
        return -0.0 if kind == "sum" else np.nan
    limits = np.iinfo(dtype)
    return {"sum": 0, "min": limits.max, "max": limits.min}[kind]


def shuffle_source(chunk: Chunk, lane: Values) -> Values:
    """Return the index of the thread that a shuffle reads, which may be absent."""
    source: Values = chunk.local // chunk.width * chunk.width + lane % chunk.width
    return source


def shuffle(chunk: Chunk, x: Values, lane: Values) -> Values:
    padded = chunk.by_subgroup(x, 0).reshape(chunk.shape[0], -1)
    return np.take_along_axis(padded, shuffle_source(chunk, lane), axis=1)


@cache
def _cells(layout: ir.Layout) -> tuple[Values, Values]:
    """Return the matrix row and column for each lane and element of a fragment."""
    places = np.ndindex(layout.lanes, layout.length)
    cells = np.array([layout.cell(*place) for place in places])
    rows, columns = cells.T.reshape(2, layout.lanes, layout.length)
    return rows, columns


def mma(
    chunk: Chunk, op: ir.Mma, operands: list[Values]
) -> tuple[list[Values], Values]:
    """Compute the fragments of `a @ b + c`, summed in 64 bits and rounded once.

    The second result is a mask of the threads that hold a copy of a cell which differs
    from another lane's copy.
    """
    matrices: list[Values] = []
    disagree = np.zeros((1, 1), bool)
    shapes = [(op.m, op.k), (op.k, op.n), (op.m, op.n)]
    for layout, shape in zip((op.a, op.b, op.c), shapes, strict=True):
        own, operands = operands[: layout.length], operands[layout.length :]
        fragments = np.stack([bits(chunk.by_subgroup(x, 0)) for x in own], axis=-1)
        matrix = np.empty((*fragments.shape[:2], *shape), fragments.dtype)
        matrix[:, :, *_cells(layout)] = fragments
        differs = (matrix[:, :, *_cells(layout)] != fragments).any(axis=-1)
        disagree = disagree | chunk.by_thread(differs)
        if op.tf32 and len(matrices) < 2:
            matrix = matrix >> 13 << 13
        wide = F64 if op.dtype in ir.FLOATS else np.int64
        matrices.append(matrix.view(own[0].dtype).astype(wide))
    a, b, c = matrices
    result = cast(a @ b + c, op.accumulator)[:, :, *_cells(op.c)]
    return [chunk.by_thread(result[..., i]) for i in range(op.c.length)], disagree
