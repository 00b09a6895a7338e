"""Loops in which each thread goes on where its neighbour stops, as over sparse rows.

One lane after another, each row ends in a branch that the processor mispredicts. Here
the lanes first follow the counter through all the rows, and compute the terms, which
depend on nothing else. Then each lane folds its own row's terms, in their order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

from runtime_core import ir
from runtime_core_hcq.cpu.codegen import _arithmetic
from runtime_core_hcq.cpu.codegen._function import Ref, i32
from runtime_core_hcq.cpu.codegen._lanes import (
    Lanes,
    VectorFunction,
    register_type,
    set_all,
    stored_type,
)
from runtime_core_hcq.cpu.codegen._phases import free_values
from runtime_core_hcq.cpu.codegen._strides import Strides
from runtime_core_hcq.cpu.codegen._values import Values

# The rounds of a fold that are loaded together, as 128 bits shuffle cheaply.
_ROUNDS = 4
# On Zen 3, random rows of up to 8 take half the time, and of up to 64 gain nothing.
_MAX_LENGTH = 12 * _ROUNDS
_MAX_TERMS = 2

Known: TypeAlias = Mapping[ir.Value, Lanes]
# Writes ops for all lanes, given strides and inputs, and tells what is then known.
Run: TypeAlias = Callable[[Sequence[ir.Op], Strides, Known], Known]


@dataclass(frozen=True)
class Parts:
    """A loop's body, by what its ops depend on.

    Attributes:
        shared: What is the same in every lane and round.
        mapped: What also depends on the counter.
        folded: The rest, which is pure.
        terms: What `folded` and the next round need of `mapped`.
    """

    op: ir.Op
    shared: list[ir.Op]
    mapped: list[ir.Op]
    folded: list[ir.Op]
    terms: list[ir.Value]


def split_body(op: ir.Op, strides: Strides) -> Parts | None:
    """None unless the loop counts by ones, never breaks, and only reads memory."""
    loop, constants = ir.Loop.of(op), strides.constants
    if not loop.counter or strides.of(loop.counter) is not None:
        return None
    if constants.get(loop.controls[2]) != 1 or not constants.get(loop.again):
        return None
    if not all(map(_only_reads, loop.body.walk())):
        return None
    parts = Parts(op, [], [], [], [])
    uniform = {value for value in free_values([op]) if strides.of(value) == 0}
    following = {loop.counter}
    for each in loop.body.ops:
        inputs = set(free_values([each]))
        if inputs <= uniform:
            parts.shared.append(each)
            uniform.update(each.results)
        elif inputs <= uniform | following:
            parts.mapped.append(each)
            following.update(each.results)
        elif each.code in ir.PURE:
            parts.folded.append(each)
        else:
            return None
    needed = dict.fromkeys([*free_values(parts.folded), *loop.nexts])
    parts.terms.extend(value for value in needed if value in following)
    # The fold takes them as vectors.
    vary = all(strides.of(term) is None for term in parts.terms)
    return parts if vary and len(parts.terms) <= _MAX_TERMS else None


def _only_reads(op: ir.Op) -> bool:
    if op.code == "load":
        return op.target.space != "local"
    return op.code in ("if", "fault") or op.code in ir.PURE - ir.POSITIONS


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
        # The processor predicts the ends of equal rows.
        usual = f.splat(f.lane(self._lengths, i32(0)))
        differ = f.any(f.compare("icmp ne", self._lengths, usual))
        tests = f.all(f.binary("and", each, rises)), fills, differ
        return reduce(partial(f.binary, "and"), tests)

    def write(self) -> list[Ref]:
        """The loop's results, as vectors."""
        f, parts = self._f, self._parts
        known = self._run(parts.shared, self._values.strides, self._known)
        # A lane whose row has ended reads on.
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
    """Four elements from each lane's place, as a vector for each of the four."""
    element = stored_type(dtype)
    row = f.offset(element, row, done)
    quads = [
        f.load(f"<4 x {element}>", f.offset(element, row, place), dtype.itemsize)
        for place in places
    ]

    def shuffle(x: Ref, y: Ref, *order: int) -> Ref:
        """The same in each run of four items. From 4 on, `order` counts into `y`."""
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
