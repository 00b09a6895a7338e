"""Following the Python that runs on this thread, beside any debugger or other tool."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType
from typing import Any

from runtime_core._guards import is_trusted


class Tracer:
    """Tells of the user's code as it runs.

    Args:
        on_start: Gets code and its globals, before they first run together.
        on_exception: Gets an exception, and code with a handler that it has reached.

    Attributes:
        is_complete: Whether no code can have run unseen, once `tracing` has ended.
    """

    def __init__(
        self,
        on_start: Callable[[CodeType, dict[str, Any]], None],
        on_exception: Callable[[BaseException, CodeType], None],
    ) -> None:
        self._on_start, self._on_exception = on_start, on_exception
        self.is_complete = False
        self._trace = self._on_call
        self._outer_trace: Any = None
        # By the ids of objects that these keep alive.
        self._trusted: dict[int, CodeType] = {}
        self._started: dict[tuple[int, int], object] = {}
        self._has_failed = False

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Follow the block's code. A tracer does so only once."""
        self._outer_trace = sys.gettrace()
        sys.settrace(self._trace)
        try:
            yield
        finally:
            is_replaced = sys.gettrace() is not self._trace
            if self._has_failed or not is_replaced:
                sys.settrace(self._outer_trace)
            # At a debugger's prompt, Python calls no trace function at all.
            is_complete = bool(self._trusted or self._started) and not is_replaced
            vars(self).clear()  # it refers to itself, and suspended generators to it
            self.is_complete = is_complete

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = sys.gettrace()
        is_tracing = before is vars(self).get("_trace", False)
        sys.settrace(self._outer_trace if is_tracing else before)
        try:
            yield
        finally:
            sys.settrace(before)

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        has_handlers = id(code) not in self._trusted and self._note(code, frame)
        outer = None
        if self._outer_trace is not None:
            # A coverage tool goes on working, though it may install itself again.
            outer = self._outer_trace(frame, event, arg)
            sys.settrace(self._trace)
        return partial(self._on_event, outer) if has_handlers else outer

    def _note(self, code: CodeType, frame: FrameType) -> bool:
        """Whether the code is the user's, and may catch exceptions."""
        namespace = frame.f_globals
        if (id(code), id(namespace)) not in self._started:
            if is_trusted(namespace.get("__name__")):
                self._trusted[id(code)] = code
                return False
            self._started[id(code), id(namespace)] = code, namespace
            self._has_failed = True  # if this raises, Python stops all tracing
            self._on_start(code, namespace)
            self._has_failed = False
        return bool(code.co_exceptiontable)

    def _on_event(self, outer: Any, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "exception" and "_on_exception" in vars(self):
            self._on_exception(arg[1], frame.f_code)
        return partial(self._on_event, outer and (outer(frame, event, arg) or outer))
