"""What the branches and loops around an op say about its integers."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from runtime_core.dtypes import INTEGERS
from runtime_core.ir import (
    LOOPS,
    Comparison,
    Kernel,
    Loop,
    Op,
    Region,
    Value,
    implied_comparisons,
)

# The `lt`, `le` and `eq` comparisons that are true at some op.
Facts: TypeAlias = tuple[Comparison, ...]


class Progression(NamedTuple):
    """A variable that each round of a loop moves on by a step."""

    start: Value
    step: Value
    stop: Value | None


class Survey:
    """Collects a kernel's facts and progressions.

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

    def _implied(self, condition: Value, holds: bool) -> list[Comparison]:
        implied = implied_comparisons(self._definitions, condition, holds)
        return [comparison for comparison in implied if comparison.code != "ne"]
