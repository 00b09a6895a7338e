"""What the branches and loops around an op say about its integers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from runtime_core.dtypes import INTEGERS
from runtime_core.ir import LOOPS, Kernel, Loop, Op, Region, Value


class Fact(NamedTuple):
    """`x code y`, where the code is `lt`, `le` or `eq`."""

    code: str
    x: Value
    y: Value


Facts: TypeAlias = tuple[Fact, ...]


class Progression(NamedTuple):
    """A variable that each round of a loop moves on by a step."""

    start: Value
    step: Value
    stop: Value | None


class Survey:
    """One walk through a kernel.

    Attributes:
        facts: The comparisons that hold at each op.
        progressions: The counters, and the variables that only `i += step` changes.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.facts: dict[Op, Facts] = {}
        self.progressions: dict[Value, Progression] = {}
        self._definitions = {v: op for op in kernel.body.walk() for v in op.results}
        self._region(kernel.body, ())

    def _region(self, region: Region, facts: Facts) -> None:
        for op in region.ops:
            self.facts[op] = facts
            if op.code == "if":
                for side, holds in zip(op.regions, (True, False), strict=True):
                    self._region(side, (*facts, *self._implied(op.operands[0], holds)))
            elif op.code in LOOPS:
                self._loop(Loop.of(op))
                self._region(op.regions[0], facts)

    def _loop(self, loop: Loop) -> None:
        if loop.counter:
            start, stop, step = loop.controls
            self.progressions[loop.counter] = Progression(start, step, stop)
        for carried, init, new in zip(
            loop.carried, loop.inits, loop.nexts, strict=True
        ):
            op = self._definitions.get(new)
            if op and op.code == "add" and carried.dtype in INTEGERS:
                for own, step in (op.operands, op.operands[::-1]):
                    if own is carried:
                        self.progressions[carried] = Progression(init, step, None)

    def _implied(self, condition: Value, holds: bool) -> Iterator[Fact]:
        op = self._definitions.get(condition)
        if op is None:
            return
        if op.code == "not":
            yield from self._implied(op.operands[0], not holds)
        elif op.code == ("and" if holds else "or"):
            for operand in op.operands:
                yield from self._implied(operand, holds)
        elif op.code == "if":
            # `a and b` is a branch, of which one side gives a constant.
            yields = [side.yields[op.results.index(condition)] for side in op.regions]
            for taken, (own, other) in ((True, yields), (False, yields[::-1])):
                constant = self._definitions.get(other)
                if (
                    constant
                    and constant.code == "const"
                    and constant.attribute != holds
                ):
                    yield from self._implied(op.operands[0], taken)
                    yield from self._implied(own, holds)
        elif op.operands and op.operands[0].dtype in INTEGERS:
            x, y = op.operands[0], op.operands[-1]
            if op.code == ("eq" if holds else "ne"):
                yield Fact("eq", x, y)
            elif op.code in ("lt", "le"):
                opposite = "le" if op.code == "lt" else "lt"
                yield Fact(op.code, x, y) if holds else Fact(opposite, y, x)
