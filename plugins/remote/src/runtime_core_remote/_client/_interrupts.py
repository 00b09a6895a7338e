"""Steps that Ctrl-C cannot cut in half.

Python runs a signal handler between two bytecodes, or in a system call that has done
nothing yet. A `KeyboardInterrupt` can therefore come after a call has had its effect,
but before its result is stored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def call_uninterrupted(function: Callable[..., None], *columns: Iterable[Any]) -> None:
    """Call `function` with each row of arguments, with no Ctrl-C between the calls.

    This loop runs no bytecode, provided that `function` and the iterables are built in.
    So with `(counts.append, map(sock.send, [data]))`, bytes are never sent without
    being counted. Other threads may still run meanwhile.
    """
    any(map(function, *columns))


def locked(method: _Method) -> _Method:
    """Decorate a method, with positional arguments only, to hold its object's `_lock`.

    A `with` statement is not enough: in CPython 3.14, Ctrl-C can come after it has
    taken a lock and before its block starts, and the lock then stays taken.
    """

    @wraps(method)
    def call(self: Any, *args: Any) -> Any:
        acquired: list[bool] = []
        try:
            call_uninterrupted(acquired.append, map(self._lock.acquire, (True,)))
            return method(self, *args)
        finally:
            if acquired:
                self._lock.release()

    return cast(_Method, call)
