"""The command queue: bounded, interruptible, and lost for good when work fails."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pyopencl as cl

from runtime_core import DeviceLost, Error, OutOfMemory
from runtime_core.backend import Marker, QueueLimit, View, wait_until

MAX_DEPTH = 256

# OpenCL's own waits take no time-out and ignore Ctrl-C, so after a short spin another
# thread makes them. Polling on would slow a processor's kernels, by a tenth on PoCL.
_SPIN_S = 100e-6
# How long an exit after Ctrl-C waits for a kernel, which may never end.
_PARTING_S = 0.5

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_NO_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)

# pyopencl's own wait aborts the process if it returns while Python is shutting down,
# as Python then ends the thread by unwinding through C++.
_wait_for_events = ctypes.CDLL(vars(cl)["_cl"].__file__).clWaitForEvents
_wait_for_events.argtypes = ctypes.c_uint32, ctypes.POINTER(ctypes.c_void_p)


def _is_exiting() -> bool:
    # Exit handlers run on the main thread, once that counts as ended.
    return not threading.current_thread().is_alive()


class Queue:
    """One in-order queue, which any thread may use.

    Attributes:
        kept: OpenCL's objects. They are never released while work may use them, or in
            a forked child, where the driver's threads are gone.
    """

    def __init__(self, context: Any) -> None:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(context, properties=profiling)
        self.kept: set[object] = {context}
        self._lock = threading.RLock()
        # The event of a transfer holds its host memory, and waits when it is dropped.
        self._pending: deque[Any] = deque()
        # For each event that a thread waits for, what it sets afterwards.
        self._watched: dict[Any, threading.Event] = {}
        # Whether an exception has come between a command and its place in `_pending`.
        self._has_stray = False
        # What leaves `kept` when the queue is next empty.
        self._dropped: list[object] = []
        # The event that was being waited for at the last Ctrl-C, until it completes.
        self._interrupted: Any = None
        self._lost: tuple[str, str] | None = None
        self._limit = QueueLimit(
            MAX_DEPTH, partial(self.submit, cl.enqueue_marker), self.wait_for
        )
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=self._after_fork)

    def check(self) -> None:
        """Raise `DeviceLost` if the device can no longer be used."""
        if self._lost:
            raise DeviceLost(self._lost[0], hint=self._lost[1])

    def keep_for(self, owner: object, held: object) -> None:
        """Keep an object of OpenCL's until `owner` is gone and its work is done."""
        self.kept.add(held)
        weakref.finalize(owner, self._dropped.append, held).atexit = False

    def submit(self, enqueue: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call `enqueue(queue, …)` with no other thread between; return its event."""
        self.check()
        # At exit, a marker's time-out must hold behind an endless kernel too.
        if enqueue is not cl.enqueue_marker or not _is_exiting():
            self._limit.make_room()
        with self._lock:
            self._has_stray = True
            try:
                self._pending.append(enqueue(self._queue, *args, **kwargs))
            except cl.Error as error:
                raise self.explain(error) from error
            self._has_stray = False
            try:
                self._queue.flush()
            except cl.Error as error:
                # The command is queued, so its status will tell if it fails.
                if error.code not in _NO_MEMORY:
                    raise self._lose(error) from error
            return self._pending[-1]

    def wait(self) -> None:
        """Block until all that was submitted is done."""
        self.check()
        with self._lock:
            last = self._pending[-1] if self._pending else None
            has_stray = self._has_stray
        if has_stray:
            last = self.submit(cl.enqueue_marker)
        if last is not None:
            self.wait_for(last)

    def give_up_at_exit(self) -> None:
        """Raise `DeviceLost` at an exit after Ctrl-C, unless the work ends soon."""
        if not self._pending or not _is_exiting():
            return
        ending = getattr(sys, "last_value", None)
        if self._interrupted is None and not isinstance(ending, KeyboardInterrupt):
            return
        if not self.wait_for(self.submit(cl.enqueue_marker), _PARTING_S):
            raise DeviceLost(
                "the process is exiting after Ctrl-C, and queued work was abandoned",
                hint="to let the work end, wait for it before the exit",
            )

    def wait_for(self, event: Any, timeout_s: float | None = None) -> bool:
        """Block until an event of this queue is complete; False if time ran out."""
        self.check()
        is_done, block = partial(self._is_done, event), partial(self._block, event)
        try:
            if not wait_until(is_done, timeout_s, _SPIN_S, block):
                return False
        # A handler of SIGINT or SIGTERM often calls `sys.exit`.
        except (KeyboardInterrupt, SystemExit):
            self._interrupted = event
            raise
        with self._lock:
            self._retire()
        return True

    def _block(self, event: Any, timeout_s: float) -> None:
        def wait() -> None:
            # If this fails, the event's status tells of it.
            _wait_for_events(1, ctypes.c_void_p(event.int_ptr))
            self._watched.pop(event).set()

        fresh = threading.Event()
        ended = self._watched.setdefault(event, fresh)
        if ended is fresh:
            # No thread can start at exit. The caller then finds the end by polling.
            with suppress(RuntimeError):
                threading.Thread(target=wait, daemon=True).start()
        ended.wait(timeout_s)

    def _is_done(self, event: Any) -> bool:
        try:
            status = event.get_info(_STATUS)
        except cl.Error as error:
            raise self._lose(error) from error
        if status < 0:
            raise self._lose(f"a command ended with the status {status}")
        return bool(status == cl.command_execution_status.COMPLETE)

    def _retire(self) -> None:
        while self._pending and self._is_done(self._pending[0]):
            if self._pending.popleft() is self._interrupted:
                self._interrupted = None
        while self._dropped and not self._pending and not self._has_stray:
            self.kept.discard(self._dropped.pop())

    def explain(self, error: Any) -> Error:
        """The error to raise for a call that the driver has refused."""
        if error.code in _NO_MEMORY:
            # Some drivers give the same codes once earlier work has crashed.
            with self._lock:
                self._retire()
            return OutOfMemory(
                f"the OpenCL driver lacks the memory or resources for this: {error}",
                hint="drop buffers that you no longer need, or use a smaller block, or "
                "smaller shared and local arrays; the device is still usable",
            )
        if isinstance(error, cl.LogicError):
            return Error(f"the OpenCL driver refused a command: {error}")
        return self._lose(error)

    def _lose(self, cause: object) -> DeviceLost:
        self._lost = self._lost or (
            f"the OpenCL device has failed: {cause}",
            "start a new process; if kernels have checked=False, turn checks on",
        )
        return DeviceLost(self._lost[0], hint=self._lost[1])

    def _keep_forever(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _after_fork(self) -> None:
        self._keep_forever()
        self._lost = self._lost or (
            "an OpenCL device cannot be used in a forked child",
            'start processes with multiprocessing.get_context("spawn")',
        )

    def _at_exit(self) -> None:
        # A driver's threads can crash if its libraries shut down under them.
        self._keep_forever()
        with suppress(Error, KeyboardInterrupt):
            self.give_up_at_exit()
            self.wait()


class QueueMarker(Marker):
    def __init__(self, queue: Queue, peek: Callable[[memoryview, View], None]) -> None:
        self._queue, self._peek = queue, peek
        self._event = queue.submit(cl.enqueue_marker)

    def wait(self, timeout_s: float | None) -> bool:
        return self._queue.wait_for(self._event, timeout_s)

    def time_s(self) -> float:
        return float(self._event.profile.end * 1e-9)

    def peek(self, data: memoryview, src: View) -> None:
        self._queue.check()
        self._peek(data, src)
