"""The hooks through which traces and counts watch the interpreter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from runtime_core import ir
from runtime_core_emu._chunk import Active, Chunk, Values


class Observer:
    """The interpreter calls these methods after the threads of `mask` run an op."""

    def _ran(
        self,
        op: ir.Op,
        chunk: Chunk,
        mask: Values,
        operands: Sequence[Values],
        results: Sequence[Values],
    ) -> None:
        """Called for every op except a branch or a loop."""

    def _decided(self, op: ir.Op, chunk: Chunk, mask: Values, taken: Values) -> None:
        """Called with a branch's condition, or with whether a loop goes on."""

    def _touched(self, op: ir.Op, active: Active, offsets: Values) -> None:
        """Called for a load, store or atomic, with the offsets that are in range."""


_O = TypeVar("_O", bound=Observer)

observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observing(observer: _O) -> Iterator[_O]:
    """Let `observer` watch the launches that this thread makes inside the block."""
    token = observers.set((*observers.get(), observer))
    try:
        yield observer
    finally:
        observers.reset(token)
