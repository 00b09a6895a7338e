"""The hook through which profiles and the debug log see commands.

Generated functions never look at it. They name what they call as a global, and while
anybody listens, a function that also times the work takes that global's place.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from runtime_core._commands._recording import thread

if TYPE_CHECKING:
    from runtime_core._commands._commands import CompiledKernel
    from runtime_core._timing._timer import Timer

# Gives what a generated function calls while there is a timer.
Diversion: TypeAlias = "Callable[[Timer], Callable[..., None]]"


class _Hook:
    """While there is a `timer`, all work that is not recorded goes through it."""

    def __init__(self) -> None:
        self.timer: Timer | None = None
        self.debug_value = ""


class _Log(threading.local):
    is_off = False


hook, log = _Hook(), _Log()

lock = threading.RLock()
os.register_at_fork(
    before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
)
# For each generated function, by the name of a global: its own value, and the other.
_diverted: weakref.WeakKeyDictionary[Any, dict[str, tuple[Any, Diversion]]] = (
    weakref.WeakKeyDictionary()
)


def divert(function: Any, name: str, diversion: Diversion) -> None:
    """Have the global `name` of a generated function follow the hook."""
    with lock:
        names = _diverted.setdefault(function, {})
        names.setdefault(name, (function.__globals__[name], diversion))
        if hook.timer:
            function.__globals__[name] = diversion(hook.timer)


def divert_launch(function: Any, name: str, kernel: CompiledKernel) -> None:
    """Like `divert`, for a global that is called as `kernel.program.launch` is."""
    divert(function, name, lambda timer: partial(timer.launch, kernel))


def set_timer(timer: Timer | None) -> None:
    """Send all threads' work through `timer`, or with None straight to the drivers."""
    with lock:
        hook.timer = timer
        for function, names in list(_diverted.items()):
            for name, (own, diversion) in names.items():
                function.__globals__[name] = diversion(timer) if timer else own


@contextmanager
def unlogged() -> Iterator[None]:
    """Keep this thread's work out of the debug log, also in replays of it.

    A profile still sees it.
    """
    before, log.is_off = log.is_off, True
    recorder = thread.recorder
    first = len(recorder.commands) if recorder else 0
    try:
        yield
    finally:
        log.is_off = before
        if recorder:
            recorder.unlogged.append(range(first, len(recorder.commands)))


def follow_environment() -> None:
    """Turn the debug log on or off if `RUNTIME_CORE_DEBUG` has changed."""
    value = os.environ.get("RUNTIME_CORE_DEBUG", "")
    if value != hook.debug_value:
        from runtime_core._timing._log import set_level

        set_level(value)
        hook.debug_value = value
