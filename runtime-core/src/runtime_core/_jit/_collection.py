"""Pausing the garbage collector, which all threads share."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

# The thread of each pause under way, and whether the last must start the collector.
_pauses: dict[object, int] = {}
_was_enabled = False


def without_collection(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Pause the collector during each call.

    It makes a long capture superlinear, and runs finalisers, which would be guarded.
    """

    @wraps(function)
    def paused(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        # Python raises for Ctrl-C and switches threads only at calls and loops. So no
        # call may come between the changes to `_pauses` and `try` or `gc.enable`.
        global _was_enabled
        token = object()
        _pauses[token] = threading.get_ident()
        try:
            if gc.isenabled():
                _was_enabled = True
            gc.disable()
            return function(*args, **kwargs)
        finally:
            del _pauses[token]
            if _was_enabled and not _pauses:
                _was_enabled = False
                gc.enable()

    return paused


@without_collection
def _end_those_of_other_threads() -> None:
    for token, thread in list(_pauses.items()):
        if thread != threading.get_ident():
            del _pauses[token]


os.register_at_fork(after_in_child=_end_those_of_other_threads)
