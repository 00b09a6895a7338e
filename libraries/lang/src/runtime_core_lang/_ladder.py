"""Ladders: series of branches in which one side of each holds all that follow.

An `elif` chain is a ladder. So are a run of `if …: return`, a chain of conditional
expressions, and `a or b or c`. Translated as written, each rung would nest one level
deeper, and every pass recurses over that nesting.

A long ladder is therefore cut into sections that follow each other. The path that
gets through a whole section sets the flag `PENDING`, and the next section runs under a
branch on that flag. The variables of that path are handed on apart from those of the
paths that have left the ladder, so that a cut changes no variable's type.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from runtime_core import ir
from runtime_core_lang._flow import ANYTHING, HANDED_ON, PENDING, Flow, Variables
from runtime_core_lang._values import replace_values

# The number of rungs that nest inside each other.
SECTION_LENGTH = 8

# Translates the rest of a ladder, and returns its value.
Rest: TypeAlias = Callable[[], Any]


class _Cut(NamedTuple):
    """The state of the path that has got through a section.

    Attributes:
        inner: The IR values in `variables` that may be defined inside the section.
    """

    variables: Variables
    inner: tuple[ir.Value, ...]
    location: ir.Location


class Ladder:
    """Translates one ladder.

    Args:
        rung: Translates the next branch, and returns its value. If more rungs follow,
            one side of that branch must end by calling the `Rest` that it is given.
    """

    def __init__(self, flow: Flow, rung: Callable[[Rest], Any]) -> None:
        self._flow, self._rung = flow, rung
        self._cut: _Cut | None = None

    def translate(self) -> Any:
        """Translate all the rungs, and return the ladder's value."""
        value = self._section()
        while cut := self._cut:
            self._cut = None
            value = self._resume(cut, value)
        return value

    def translate_guards(self) -> Any:
        """Like `translate`, but the first section encloses all the others.

        This is for conditions that guard the rest, as `if i >= n: return` does. The
        analyses know only the conditions around an op, and use them to drop checks.
        """
        return self._nest(SECTION_LENGTH, self.translate)

    def _nest(self, count: int, innermost: Rest) -> Any:
        if not count:
            return innermost()
        return self._rung(partial(self._nest, count - 1, innermost))

    def _section(self) -> Any:
        start = dict(self._flow.variables)
        return self._nest(SECTION_LENGTH, partial(self._suspend, start))

    def _suspend(self, start: Variables) -> None:
        """End a section, whose variables were `start` when it began."""
        variables, b = self._flow.variables, self._flow.b
        inner: dict[ir.Value, ir.Value] = {}

        def note(value: ir.Value) -> ir.Value:
            op = b.definition_of(value)
            # Constants, positions and shapes are defined at the top of the kernel.
            return value if op and not op.operands else inner.setdefault(value, value)

        for name, value in variables.items():
            if value is not start.get(name):
                replace_values(value, note)
        self._cut = _Cut(dict(variables), tuple(inner), b.location)
        variables[PENDING], variables[HANDED_ON] = True, tuple(inner)

    def _resume(self, cut: _Cut, value: Any) -> Any:
        """Translate the next section. `value` is that of the sections before it."""
        flow, left = self._flow, self._flow.variables
        is_pending = left[PENDING]
        outer = dict(zip(cut.inner, left[HANDED_ON], strict=True))
        left[PENDING], left[HANDED_ON] = False, ANYTHING

        def skip() -> Any:
            flow.variables = left
            return value

        flow.variables = {
            name: replace_values(each, lambda v: outer.get(v, v))
            for name, each in cut.variables.items()
        }
        flow.b.location = cut.location
        return flow.branch(flow.numbers.truth(is_pending), self._section, skip)
