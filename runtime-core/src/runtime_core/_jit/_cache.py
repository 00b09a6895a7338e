"""The captures of one function, and why a call found none that fits."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from runtime_core._jit._capture import Capture
from runtime_core._jit._outside import Miss
from runtime_core._jit._signature import difference

_MAX_CAPTURES = 64
# The limit for captures that have the same arguments and differ only in their guards.
# It is low, as each may keep alive buffers that the user has long since replaced.
_MAX_CAPTURES_BY_GUARD = 4
_MAX_LOSSES = 256

_MISS = Miss()


class _Loss(NamedTuple):
    """The arguments of a capture that was dropped or never cached, and the reason."""

    arguments: Mapping[str, str]
    cause: str


class Cache:
    """The captures of one function. Tuples are replaced whole, so it needs no lock.

    Attributes:
        captures: Most recently used first.
        latest: The entry of `captures[0]`, which each call tries first.
    """

    def __init__(self) -> None:
        self._losses: tuple[_Loss, ...] = ()
        self._hold(())

    def replay_older(self, values: tuple[Any, ...], tried: object) -> Any:
        """Try each entry except `tried`. Return the first result, or else a `Miss`."""
        recent = self.captures[:_MAX_CAPTURES_BY_GUARD]
        for capture in self.captures:
            if capture.entry is not tried:
                result = capture.entry(values)
                if type(result) is not Miss:
                    # A capture that changes what its own guards read, as a swap does,
                    # will not fit the next call, so it is not worth moving to the
                    # front.
                    if not (capture.changes_state and capture in recent):
                        self._put_first(capture)
                    return result
        return _MISS

    def find(self, values: tuple[Any, ...]) -> Capture | None:
        """The capture that would replay a call."""
        return next((c for c in self.captures if not c.match(values)), None)

    def add(self, capture: Capture, values: tuple[Any, ...]) -> None:
        """Keep a capture that was recorded for `values`."""
        cached = self.captures
        twins = [c for c in cached if (miss := c.match(values)) is None or miss.cause]
        stale = twins[_MAX_CAPTURES_BY_GUARD - 1 :]
        kept = [capture, *(other for other in cached if other not in stale)]
        for other in kept[_MAX_CAPTURES:]:
            self.lose(other, f"its capture left the cache, which keeps {_MAX_CAPTURES}")
        self._hold(tuple(kept[:_MAX_CAPTURES]))
        self._losses = self._losses_but(capture.arguments)

    def lose(self, capture: Capture, cause: str) -> None:
        """Remember why a capture is not cached, to explain a later recording."""
        # An argument that has been freed cannot be passed again. Its address is
        # dropped, so that one entry serves for all such objects.
        arguments = {
            path: "gone" if cause == _has_died(path) else text
            for path, text in capture.arguments.items()
        }
        others = self._losses_but(arguments)[: _MAX_LOSSES - 1]
        self._losses = (_Loss(arguments, cause), *others)

    def on_death(self) -> Callable[[object], None]:
        """A weak reference callback, which drops the captures that need the object."""
        return partial(_forget, weakref.ref(self))

    def failed_guard(self, values: tuple[Any, ...]) -> str | None:
        """What has changed, if some capture fits the arguments but fails a guard."""
        misses = (capture.match(values) for capture in self.captures)
        return next((miss.cause for miss in misses if miss and miss.cause), None)

    def reason(
        self, arguments: Mapping[str, str], failed_guard: str | None
    ) -> str | None:
        """Why a call had to be recorded, or None if it was the first.

        `failed_guard` is the result of `self.failed_guard` before the function ran.
        """

        def differing(known: _Loss) -> list[str]:
            paths = arguments.keys() | known.arguments.keys()
            return [p for p in paths if arguments.get(p) != known.arguments.get(p)]

        known = [*self._losses, *(_Loss(c.arguments, "") for c in self.captures)]
        if not known:
            return None
        nearest = min(known, key=lambda each: len(differing(each)))
        paths = differing(nearest)
        if nearest.cause and not paths:
            return nearest.cause
        if failed_guard:
            return failed_guard
        if any(nearest.cause == _has_died(path) for path in paths):
            return nearest.cause
        return difference(nearest.arguments, arguments)

    def _losses_but(self, arguments: Mapping[str, str]) -> tuple[_Loss, ...]:
        return tuple(loss for loss in self._losses if loss.arguments != arguments)

    def _put_first(self, capture: Capture) -> None:
        # A host call in the replay may have removed the capture from the cache.
        if capture in (cached := self.captures):
            self._hold((capture, *(other for other in cached if other is not capture)))

    def _hold(self, captures: tuple[Capture, ...]) -> None:
        self.captures = captures
        self.latest = captures[0].entry if captures else _miss


def _miss(values: object) -> Miss:
    return _MISS


def _has_died(label: str) -> str:
    return f"{label} is a new object"


def _forget(reference: Callable[[], Cache | None], dead: object) -> None:
    """Drop the captures that needed an object which has died."""
    if cache := reference():
        for capture in cache.captures:
            if label := capture.needs(dead):
                cache.lose(capture, _has_died(label))
        cache._hold(tuple(c for c in cache.captures if not c.needs(dead)))
