"""One subgroup's way through code that has no barrier."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from runtime_core import ir
from runtime_core_hcq.cpu.codegen import _collectives
from runtime_core_hcq.cpu.codegen._counter import Counter, unrolled_trips
from runtime_core_hcq.cpu.codegen._external import call_external
from runtime_core_hcq.cpu.codegen._function import Ref, i32
from runtime_core_hcq.cpu.codegen._lanes import (
    BOOL,
    I32,
    I64,
    Cell,
    Lanes,
    Mask,
    VectorFunction,
)
from runtime_core_hcq.cpu.codegen._memory import Access, Memory, record_fault
from runtime_core_hcq.cpu.codegen._strides import Strides
from runtime_core_hcq.cpu.codegen._values import Values


@dataclass(frozen=True)
class Group:
    """What all subgroups of the current group share."""

    f: VectorFunction
    block: ir.Dim3
    strides: Strides
    values: Values
    memories: dict[ir.Array, Memory]
    ids: Sequence[Ref]
    num_groups: Sequence[Ref]
    # Subgroups that never wait for each other can use one copy of a local array.
    local_copies: int


def _faults(region: ir.Region) -> bool:
    return any(op.code == "fault" for op in region.ops)


class Subgroup:
    """Writes ops for the subgroup `index` of a group.

    Where all lanes are active and a branch or loop might divide them, it writes the
    code twice: without masks for as long as the lanes agree, and with masks. Masked
    code is not doubled again, so the size grows only with the depth of nesting.

    Attributes:
        known: The values that the next op can use.
        present: The lanes that exist.
    """

    def __init__(self, group: Group, index: Ref) -> None:
        self._group, self._index = group, index
        self._f = f = group.f
        self._strides = group.strides
        self.known: dict[ir.Value, Lanes] = {}
        self._linear = Lanes.of(f.binary("mul nuw nsw", index, f.width), I32, 1)
        threads = math.prod(group.block)
        self.present: Mask = None
        if threads % f.width:
            self.present = f.compare("icmp ult", f.vector(self._linear), threads)

    def run(self, ops: Iterable[ir.Op], mask: Mask) -> None:
        """Write ops, whose results become known."""
        for op in ops:
            args = [self.known[value] for value in op.operands]
            self.known.update(zip(op.results, self._op(op, args, mask), strict=True))

    def _op(self, op: ir.Op, args: list[Lanes], mask: Mask) -> Sequence[Lanes]:
        f, code = self._f, op.code
        if code in ir.POSITIONS:
            return [Lanes.of(self._position(op), I32, self._strides.of(op.result))]
        if code == "shape":
            return [Lanes.of(self._group.memories[op.target].shape[op.axis], I64)]
        if code in ir.PURE:
            return [self._group.values.op(op, args)]
        if code in ir.ACCESSES:
            return self._access(op, args, mask)
        if code == "if":
            return self._branch(op, args[0], mask)
        if code in ir.LOOPS:
            return self._loop(op, args, mask)
        if code == "fault":
            assert isinstance(op.attribute, int)
            record_fault(f, self._group.memories[op.target], op.attribute, args, mask)
            return []
        if code == "call":
            return call_external(f, op, args, mask)
        if code == "shuffle":
            return [_collectives.shuffle(f, args[0], args[1], self.present)]
        combiner = _collectives.combiner(code)
        return [_collectives.reduce(f, combiner, args[0], self.present)]

    def _position(self, op: ir.Op) -> Ref:
        f, group = self._f, self._group
        match op.code:
            case "lane_id":
                return i32(0)
            case "subgroup_id":
                return self._index
            case "subgroup_size":
                return i32(f.width)
            case "group_id":
                return group.ids[op.axis]
            case "num_groups":
                return group.num_groups[op.axis]
        axis, is_vector = op.axis, self._strides.of(op.result) is None
        local = f.vector(self._linear) if is_vector else self._linear.scalar
        local = f.binary("udiv", local, math.prod(group.block[:axis]))
        local = f.binary("urem", local, group.block[axis])
        if op.code == "local_id":
            return local
        start = f.binary("mul nuw nsw", group.ids[axis], group.block[axis])
        return f.binary("add nuw nsw", f.splat(start) if is_vector else start, local)

    def _access(self, op: ir.Op, args: list[Lanes], mask: Mask) -> list[Lanes]:
        f, array = self._f, op.target
        memory = self._group.memories[array]
        if array.space == "local" and self._group.local_copies > 1:
            offset = f.binary("mul", self._index, array.nbytes * f.width)
            memory = replace(memory, start=f.offset("i8", memory.start, offset))
        access = Access(f, memory, op.element, args[: array.rank], mask)
        values = args[array.rank :]
        if op.code in ir.POINTERS:
            return [Lanes.of(access.pointer(), op.result.dtype)]
        if op.code == "store":
            access.store(values[0])
            return []
        return [access.load() if op.code == "load" else access.atomic(op.code, values)]

    def _cells(self, values: Iterable[ir.Value]) -> list[Cell]:
        return [Cell(self._f, value.dtype, self._strides.of(value)) for value in values]

    def _region(self, region: ir.Region, mask: Mask) -> list[Lanes]:
        self.run(region.ops, mask)
        return [self.known[value] for value in region.yields]

    def _branch(self, op: ir.Op, condition: Lanes, mask: Mask) -> list[Lanes]:
        f, (then, otherwise) = self._f, op.regions
        results = self._cells(op.results)
        if not condition.is_uniform and mask:
            self._divide(op, condition, mask, results)
            return [cell.get() for cell in results]
        yes, no, done = f.label(), f.label(), f.label()
        likely = True if _faults(otherwise) else False if _faults(then) else None
        f.branch(f.surely(condition), yes, no, likely=likely)
        f.place(yes)
        _set_all(results, self._region(then, mask))
        f.jump(done)
        f.place(no)
        if condition.is_uniform:
            _set_all(results, self._region(otherwise, mask))
        else:
            self._divide(op, condition, None, results)
        f.fall_into(done)
        return [cell.get() for cell in results]

    def _divide(
        self, op: ir.Op, condition: Lanes, mask: Mask, results: Sequence[Cell]
    ) -> None:
        """Run each side of a branch for its own lanes, if it has any."""
        f, holds = self._f, self._f.vector(condition)
        for cell in results:
            cell.clear()
        for region, side in zip(
            op.regions, (holds, f.binary("xor", holds, -1)), strict=True
        ):
            if not region.ops and not region.yields:
                continue
            lanes = f.binary("and", mask, side) if mask else side
            with f.when(f.any(lanes), likely=False if _faults(region) else None):
                for cell, value in zip(
                    results, self._region(region, lanes), strict=True
                ):
                    cell.blend(value, lanes)

    def _loop(self, op: ir.Op, args: list[Lanes], mask: Mask) -> list[Lanes]:
        f, loop, ranges = self._f, ir.Loop.of(op), self._strides.ranges
        inits, enter, counter = args[len(loop.controls) :], args[0], None
        if loop.counter:
            counter = Counter(self._group.values, ranges, loop, args[:3])
            inits, enter = [args[0], *inits], counter.enter
        state = self._cells(loop.body.args)
        carried = state[len(state) - len(op.results) :]
        _set_all(state, inits)

        def iterate(lanes: Mask) -> Lanes:
            current = [cell.get() for cell in state]
            self.known.update(zip(loop.body.args, current, strict=True))
            again, *nexts = self._region(loop.body, lanes)
            if counter:
                following, again = counter.advance(current[0], again)
                nexts.insert(0, following)
            _set_all(state, nexts)
            return again

        diverges = self._strides.diverges(op)
        staying = Cell(f, BOOL, None)
        staying.set(enter)
        if not diverges or mask is None:
            top, done = f.label(), f.label()
            f.branch(f.surely(enter), top, done)
            # LLVM could unroll on request, but prints a warning whenever it declines.
            trips = unrolled_trips(op, ranges)
            for _ in range(trips or 1):
                f.place(top)
                staying.set(again := iterate(mask))
                top = f.label() if trips else top
                f.branch(f.surely(again), top, done)
            if trips:
                f.place(top)
                f.jump(done)
            f.place(done)
        if not diverges:
            return [cell.get() for cell in carried]

        # The state of a lane that has left runs on, so results are kept apart.
        results = self._cells(op.results)
        _set_all(results, [cell.get() for cell in carried])
        lanes = f.binary("and", f.vector(staying.get()), f.full(mask))
        staying.set(Lanes(BOOL, lanes))
        top, done = f.label(), f.label()
        f.branch(f.any(lanes), top, done)
        f.place(top)
        lanes = f.vector(staying.get())
        again = iterate(lanes)
        for result, cell in zip(results, carried, strict=True):
            result.blend(cell.get(), lanes)
        lanes = f.binary("and", lanes, f.vector(again))
        staying.set(Lanes(BOOL, lanes))
        f.branch(f.any(lanes), top, done, rolled=True)
        f.place(done)
        return [cell.get() for cell in results]


def _set_all(cells: Iterable[Cell], values: Iterable[Lanes]) -> None:
    for cell, value in zip(cells, values, strict=True):
        cell.set(value)
