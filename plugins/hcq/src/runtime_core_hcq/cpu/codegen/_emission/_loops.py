"""Writes a loop within one subgroup, whose lanes may leave it at different times."""

from __future__ import annotations

from collections.abc import Callable

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._analysis._trips import unrolled_trips
from runtime_core_hcq.cpu.codegen._emission._counter import Counter
from runtime_core_hcq.cpu.codegen._emission._lanes import (
    BOOL,
    Cell,
    Lanes,
    Mask,
    set_all,
)
from runtime_core_hcq.cpu.codegen._emission._values import Values


class LoopWriter:
    """Writes a loop that runs without masks until some lane leaves, then with masks.

    Args:
        run_body: Writes one round. It takes the body's arguments and the mask, and
            returns what the body yields.
    """

    def __init__(
        self,
        values: Values,
        op: ir.Op,
        args: list[Lanes],
        run_body: Callable[[list[Lanes], Mask], list[Lanes]],
    ) -> None:
        self._f, self._values, self._op = values.f, values, op
        self._run_body, loop = run_body, ir.Loop.of(op)
        inits, self._enter, self._counter = args[len(loop.controls) :], args[0], None
        if loop.counter:
            self._counter = Counter(values, loop, args[:3])
            inits, self._enter = [args[0], *inits], self._counter.enter
        self._state = values.cells(loop.body.args)
        self._carried = self._state[len(self._state) - len(op.results) :]
        self._staying = Cell(self._f, BOOL, None)
        set_all(self._state, inits)
        self._staying.set(self._enter)

    def write(self, mask: Mask, *, rolled: bool) -> list[Lanes]:
        """Write the loop and return its results. `rolled` forbids LLVM to unroll it."""
        diverges = self._values.strides.diverges(self._op)
        if not diverges or mask is None:
            self._together(mask, rolled)
        results = self._apart(mask) if diverges else self._carried
        return [cell.get() for cell in results]

    def _round(self, mask: Mask) -> Lanes:
        """Write one round, and return which lanes want another."""
        current = [cell.get() for cell in self._state]
        again, *nexts = self._run_body(current, mask)
        if self._counter:
            following, again = self._counter.advance(current[0], again)
            nexts.insert(0, following)
        set_all(self._state, nexts)
        return again

    def _together(self, mask: Mask, rolled: bool) -> None:
        f = self._f
        top, done = f.label(), f.label()
        f.branch(f.surely(self._enter), top, done)
        f.place(top)
        # The rounds are written out here. LLVM could unroll on request, but it prints a
        # warning whenever it declines.
        if trips := unrolled_trips(self._op, self._values.strides.ranges):
            for _ in range(trips):
                self._staying.set(again := self._round(mask))
                f.branch(f.surely(again), following := f.label(), done)
                f.place(following)
            f.jump(done)
        else:
            self._staying.set(again := self._round(mask))
            f.repeat(f.surely(again), top, done, rolled=rolled)
        f.place(done)

    def _apart(self, mask: Mask) -> list[Cell]:
        f, staying = self._f, self._staying
        # The loop's state keeps changing in the lanes that have left, so their results
        # need cells of their own.
        results = self._values.cells(self._op.results)
        set_all(results, [cell.get() for cell in self._carried])
        lanes = f.binary("and", f.vector(staying.get()), f.full(mask))
        staying.set(Lanes(BOOL, lanes))
        top, done = f.label(), f.label()
        f.branch(f.any(lanes), top, done)
        f.place(top)
        lanes = f.vector(staying.get())
        again = self._round(lanes)
        for result, cell in zip(results, self._carried, strict=True):
            result.blend(cell.get(), lanes)
        lanes = f.binary("and", lanes, f.vector(again))
        staying.set(Lanes(BOOL, lanes))
        f.repeat(f.any(lanes), top, done)
        f.place(done)
        return results
