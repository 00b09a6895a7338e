"""Writes loops in which each thread's range starts where its neighbour's ends.

The rows of a sparse matrix are the usual case. If the lanes ran such a loop one after
another, each row would end in a branch that the CPU mispredicts. So it is written in
two parts. The first runs through all the rows in whole vectors, and computes the terms,
which depend only on the counter. In the second, each lane folds the terms of its own
row, in their original order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._analysis._ragged import Parts
from runtime_core_hcq.cpu.codegen._analysis._strides import Strides
from runtime_core_hcq.cpu.codegen._emission import _arithmetic
from runtime_core_hcq.cpu.codegen._emission._function import Ref, i32
from runtime_core_hcq.cpu.codegen._emission._lanes import (
    Lanes,
    VectorFunction,
    register_type,
    set_all,
    stored_type,
)
from runtime_core_hcq.cpu.codegen._emission._values import Values

# A fold loads the terms of this many rounds at once, because shuffles within 128 bits
# are cheap.
_ROUNDS = 4
# On Zen 3, rows of random lengths up to 8 take half the time this way, and rows of up
# to 64 gain nothing.
_MAX_LENGTH = 12 * _ROUNDS

Known: TypeAlias = Mapping[ir.Value, Lanes]
# Writes ops for all lanes, given their strides and inputs. Returns the inputs together
# with the results.
Run: TypeAlias = Callable[[Sequence[ir.Op], Strides, Known], Known]


class RaggedLoop:
    """Writes such a loop for a subgroup whose lanes are all active."""

    def __init__(self, values: Values, parts: Parts, known: Known, run: Run) -> None:
        self._f, self._values, self._parts = values.f, values, parts
        self._loop, self._known, self._run = ir.Loop.of(parts.op), known, run
        f, bounds = values.f, self._loop.controls[:2]
        self._starts, self._stops = (f.vector(known[value]) for value in bounds)
        self._first = f.lane(self._starts, i32(0))
        self._end = f.lane(self._stops, i32(f.width - 1))
        self._lengths = f.binary("sub", self._stops, self._starts)

    def applies(self) -> Ref:
        """Whether the rows adjoin, are short, differ in length, and fill a vector."""
        f, starts, stops = self._f, self._starts, self._stops
        # The first lane is compared with itself.
        before = f.pick(stops, [f.width, *range(f.width - 1)], starts)
        dtype = self._loop.controls[0].dtype
        rises = _arithmetic.apply(f, "le", dtype, [starts, stops])
        is_short = f.compare("icmp ule", self._lengths, _MAX_LENGTH)
        each = f.binary("and", f.compare("icmp eq", starts, before), is_short)
        fills = f.compare("icmp uge", f.binary("sub", self._end, self._first), f.width)
        # Rows of equal length gain nothing, because the CPU predicts where they end.
        usual = f.splat(f.lane(self._lengths, i32(0)))
        differ = f.any(f.compare("icmp ne", self._lengths, usual))
        tests = f.all(f.binary("and", each, rises)), fills, differ
        return reduce(partial(f.binary, "and"), tests)

    def write(self) -> list[Ref]:
        """Write the loop, and return its results as vectors."""
        f, parts = self._f, self._parts
        known = self._run(parts.shared, self._values.strides, self._known)
        # The arrays of terms have a margin, because a lane keeps reading after its row
        # has ended.
        capacity = _MAX_LENGTH * (f.width + 1)
        rows = {term: f.reserve(capacity * term.dtype.itemsize) for term in parts.terms}
        self._map(known, rows)
        return self._fold(known, rows)

    def _map(self, known: Known, rows: Mapping[ir.Value, Ref]) -> None:
        f, counter = self._f, self._loop.body.args[0]
        strides = self._values.strides.along(counter, self._parts.mapped)
        total = f.resize(f.binary("sub", self._end, self._first), "i32", signed=False)
        vectors = f.binary("udiv", f.binary("add", total, f.width - 1), f.width)
        with f.count(i32(0), vectors) as index:
            # The last vector overlaps the one before it, and so needs no mask.
            last = f.binary("sub", total, f.width)
            place = f.intrinsic("umin", f.binary("mul", index, f.width), last)
            offset = f.resize(place, self._first.type, signed=False)
            line = Lanes.of(f.binary("add", self._first, offset), counter.dtype, 1)
            found = self._run(self._parts.mapped, strides, {**known, counter: line})
            for term, row in rows.items():
                element = stored_type(term.dtype)
                data = f.convert("zext", f.vector(found[term]), element)
                f.store(data, f.offset(element, row, place), term.dtype.itemsize)

    def _fold(self, known: Known, rows: Mapping[ir.Value, Ref]) -> list[Ref]:
        f, loop, values, parts = self._f, self._loop, self._values, self._parts
        state, results = values.cells(loop.carried), values.cells(parts.op.results)
        for cells in (state, results):
            set_all(cells, [known[value] for value in loop.inits])
        lengths = f.resize(self._lengths, "i32", signed=False)
        offsets = f.binary("sub", self._starts, f.splat(self._first))
        places = [f.lane(offsets, i32(lane)) for lane in range(f.width)]
        places = [f.resize(place, "i64", signed=False) for place in places]
        longest = f.call("i32", "vector.reduce.umax", [lengths.type], lengths)
        steps = f.binary("udiv", f.binary("add", longest, _ROUNDS - 1), _ROUNDS)
        with f.count(i32(0), steps) as step:
            done = f.binary("mul nuw nsw", step, _ROUNDS)
            left = f.binary("sub", lengths, f.splat(done))
            loaded = {
                term: _load_across(f, term.dtype, row, done, places)
                for term, row in rows.items()
            }
            for i in range(_ROUNDS):
                given = {term: rounds[i] for term, rounds in loaded.items()}
                given |= zip(loop.carried, (cell.get() for cell in state), strict=True)
                found = self._run(parts.folded, values.strides, {**known, **given})
                set_all(state, [found[value] for value in loop.nexts])
                for result, cell in zip(results, state, strict=True):
                    result.blend(cell.get(), f.compare("icmp sgt", left, i))
        return [f.vector(cell.get()) for cell in results]


def _load_across(
    f: VectorFunction, dtype: ir.DType, row: Ref, done: Ref, places: Sequence[Ref]
) -> list[Lanes]:
    """Load four consecutive terms for each lane, and transpose them to four vectors."""
    element = stored_type(dtype)
    row = f.offset(element, row, done)
    quads = [
        f.load(f"<4 x {element}>", f.offset(element, row, place), dtype.itemsize)
        for place in places
    ]

    def shuffle(x: Ref, y: Ref, *order: int) -> Ref:
        """Apply `order` to each run of four items. Indices 4 to 7 refer to `y`."""
        items = [k % 4 + k // 4 * f.width for k in order]
        return f.pick(x, (i + k for i in range(0, f.width, 4) for k in items), y)

    a, b, c, d = (f.concatenate(quads[i::4], 4) for i in range(4))
    halves = [
        (shuffle(a, b, *order), shuffle(c, d, *order))
        for order in ((0, 4, 1, 5), (2, 6, 3, 7))
    ]
    vectors = [
        shuffle(*pair, *order)
        for pair in halves
        for order in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]
    return [Lanes(dtype, f.convert("trunc", v, register_type(dtype))) for v in vectors]
