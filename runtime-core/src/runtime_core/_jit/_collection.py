"""Pausing the garbage collector, which all threads share."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()
# The thread of each pause under way, and whether the last must start the collector.
_pauses: list[int] = []
_was_enabled = False


@contextmanager
def no_collection() -> Iterator[None]:
    """Pause the collector, whose passes also make a long capture superlinear."""
    global _was_enabled
    with _lock:
        if not _pauses:
            _was_enabled = gc.isenabled()
        _pauses.append(threading.get_ident())
    try:
        gc.disable()
        yield
    finally:
        _end(threading.get_ident())


def _end(thread: int) -> None:
    with _lock:
        _pauses.remove(thread)
        if _was_enabled and not _pauses:
            gc.enable()


def _end_those_of_other_threads() -> None:
    _lock.release()
    for thread in [each for each in _pauses if each != threading.get_ident()]:
        _end(thread)


os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_end_those_of_other_threads,
)
