"""Streams and events. Waits poll, because the driver's own waits ignore Ctrl-C."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from runtime_core.backend import QueueLimit, wait_until
from runtime_core_cuda._context import Context

# With about a thousand launches queued, the driver blocks the next one and ignores
# Ctrl-C. So the queue is kept shorter than that.
MAX_DEPTH = 512


class Event:
    """A `CUevent`. Its context must be current for each call.

    When the object is dropped, its handle is kept for a later `Event` to reuse.
    """

    _spare: list[Any] | None = None

    def __init__(self, stream: Stream, is_timed: bool = False) -> None:
        self._context, spare = stream.context, stream.spare_events[is_timed]
        try:
            self.handle = spare.pop()
        except IndexError:
            flags = 0 if is_timed else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
            self.handle = self._context.call(cu.cuEventCreate, flags)
        self._spare = spare

    def __del__(self) -> None:
        if self._spare is not None:
            self._spare.append(self.handle)

    def wait(self, timeout_s: float | None = None) -> bool:
        """Block until the queue has reached the event. Return False if time runs out.

        An event that was never recorded counts as reached.
        """
        return self._is_reached() or wait_until(self._is_reached, timeout_s)

    def _is_reached(self) -> bool:
        (status,) = cu.cuEventQuery(self.handle)
        if not status:
            return True
        if status != cu.CUresult.CUDA_ERROR_NOT_READY:
            raise self._context.error(status, cu.cuEventQuery)
        return False


class Stream:
    """An in-order queue of bounded depth. Its context must be current for each call.

    Attributes:
        lock: Held while work is queued, and never while waiting.
        make_room: Call it before queueing a command, without holding the lock.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        # A non-blocking stream does not wait for stream 0, which other libraries use.
        flags = cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.handle = context.call(cu.cuStreamCreate, flags)
        self.lock = threading.RLock()
        self.spare_events: tuple[list[Any], list[Any]] = [], []
        self._handover = Event(self)
        limit = QueueLimit(MAX_DEPTH, lambda: self.record(Event(self)), Event.wait)
        self.make_room = limit.make_room

    def submit(self, function: Callable[..., Any], *args: Any) -> None:
        """Queue a command by calling `function(*args, stream)`."""
        self.make_room()
        with self.lock:
            self.context.call(function, *args, self.handle)

    def record(self, event: Event) -> Event:
        """Put an event at the end of the queue."""
        self.context.call(cu.cuEventRecord, event.handle, self.handle)
        return event

    def wait(self) -> None:
        """Block until all that is queued so far is done."""
        self.record(Event(self)).wait()

    def run_joined(
        self, others: Sequence[Stream], queue_work: Callable[[], None]
    ) -> None:
        """Queue work on this stream that is also ordered with the other streams.

        `queue_work` runs with all their locks held. Its work follows what the others
        have queued so far, and what they queue later follows it.
        """
        self.make_room()
        if not others:
            with self.lock:
                return queue_work()
        for other in others:
            with other.context:
                other.make_room()

        def between_joins() -> None:
            for other in others:
                self._follow(other)
            try:
                queue_work()
            finally:
                for other in others:
                    other._follow(self)

        # All threads take the locks in the same order, so that they cannot deadlock.
        _run_locked(sorted([self, *others], key=id), between_joins)

    def _follow(self, other: Stream) -> None:
        with other.context:
            other.record(other._handover)
        with self.context as call:
            call(cu.cuStreamWaitEvent, self.handle, other._handover.handle, 0)


def _run_locked(streams: Sequence[Stream], action: Callable[[], None]) -> None:
    # Each lock gets a `with` statement of its own. With an `ExitStack`, Ctrl-C could
    # arrive after a lock is taken and before its release is registered.
    if not streams:
        return action()
    with streams[0].lock:
        _run_locked(streams[1:], action)
