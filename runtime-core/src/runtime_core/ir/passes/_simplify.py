"""Dropping dead code, and turning small branches into selects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from runtime_core.ir._nodes import Kernel, Loop, Op, Region, Value
from runtime_core.ir._ops import ACCESSES, EFFECTS, LOOPS, MATH_FUNCTIONS, PURE
from runtime_core.ir._rewrite import Rewriter

_CHEAP = PURE - MATH_FUNCTIONS - {"div", "floordiv", "mod", "sqrt"}
# About what one mispredicted or divergent branch costs, in ops.
_MAX_SPECULATED = 8


def simplify(kernel: Kernel) -> Kernel:
    """An equivalent kernel without unused values or branches of a few cheap ops."""
    if any(map(_can_flatten, kernel.body.walk())):
        kernel = _Flatten(kernel).run()
    return drop_dead_code(kernel)


def drop_dead_code(kernel: Kernel) -> Kernel:
    """An equivalent kernel without the ops and results on which no effect depends.

    In a checked kernel an unused load stays, because it can still fault.
    """
    return _DropDeadCode(kernel).run()


def _can_flatten(op: Op) -> bool:
    return op.code == "if" and (not op.regions[0].ops or _is_cheap(op))


def _is_cheap(branch: Op) -> bool:
    inner = [op for region in branch.regions for op in region.walk()]
    return len(inner) <= _MAX_SPECULATED and all(
        op.code in _CHEAP or op.code == "if" for op in inner
    )


class _Flatten(Rewriter):
    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if op.code != "if":
            return self.copy(op, operands)
        b, (condition,), (then, otherwise) = self.b, operands, op.regions
        if _is_cheap(op):
            pairs = zip(self.inline(then), self.inline(otherwise), strict=True)
            return [b.op("select", condition, x, y) for x, y in pairs]
        if not then.ops:
            condition, then, otherwise = b.op("not", condition), otherwise, then
        return b.if_(
            condition, lambda: self.inline(then), lambda: self.inline(otherwise)
        )


class _Liveness:
    """The ops and values on which some effect depends."""

    def __init__(self, kernel: Kernel) -> None:
        self._needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)
        self._roots: list[Op | Value] = []
        # An unused load of a checked kernel can still fault.
        self._effects = EFFECTS | ACCESSES if kernel.checked else EFFECTS
        self._region(kernel.body, None)
        self.live: set[Op | Value] = set()
        while self._roots:
            item = self._roots.pop()
            if item not in self.live:
                self.live.add(item)
                self._roots += self._needs[item]

    def _region(self, region: Region, parent: Op | None) -> None:
        needs = self._needs
        for op in region.ops:
            if parent:
                needs[op].append(parent)
            if op.code in self._effects:
                self._roots.append(op)
            for result in op.results:
                needs[result].append(op)
            if op.code in LOOPS:
                loop = Loop.of(op)
                needs[op] += [*loop.controls, loop.again]
                for result, carried, init, new in zip(
                    op.results, loop.carried, loop.inits, loop.nexts, strict=True
                ):
                    needs[result].append(carried)
                    needs[carried] += [result, init, new]
            else:
                needs[op] += op.operands
                for side in op.regions:
                    for result, value in zip(op.results, side.yields, strict=True):
                        needs[result].append(value)
            for inner in op.regions:
                self._region(inner, op)


class _DropDeadCode(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._live = _Liveness(kernel).live

    def inline(self, region: Region, *args: Value) -> list[Value]:
        ops = tuple(self._pruned(op) for op in region.ops if op in self._live)
        return super().inline(Region(region.args, ops, region.yields), *args)

    def _pruned(self, op: Op) -> Op:
        """A branch or loop without the results that nothing needs."""
        if not op.regions:
            return op
        keep = [result in self._live for result in op.results]

        def kept(values: tuple[Value, ...]) -> tuple[Value, ...]:
            # What corresponds to the results always comes last.
            flags = [True] * (len(values) - len(keep)) + keep
            return tuple(v for v, flag in zip(values, flags, strict=True) if flag)

        is_loop = op.code in LOOPS
        regions = tuple(
            Region(kept(r.args) if is_loop else (), r.ops, kept(r.yields))
            for r in op.regions
        )
        operands = kept(op.operands) if is_loop else op.operands
        return Op(op.code, operands, kept(op.results), op.location, regions=regions)
