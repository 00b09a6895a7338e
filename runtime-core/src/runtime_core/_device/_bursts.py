"""Which memory a fault may have affected, and who has yet to be told of it.

A fault record does not say which launch wrote to it. So each `Storage` is marked with
the burst that last wrote it, and a fault counts against all that its burst wrote.
"""

from __future__ import annotations

import copy
import os
import sys
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from runtime_core._base._errors import KernelFault


class Finding:
    """A fault that has been read from a fault record, and who has had it raised.

    It is raised at most once in each thread or asyncio task. It is never raised in one
    that starts after the first raise, so that a server or a notebook can carry on.

    Attributes:
        thread: The thread that launched the kernel.
        process: The id of the process that read it. A forked child inherits findings.
        is_raised: Whether it has been raised anywhere.
    """

    def __init__(self, fault: KernelFault, thread: threading.Thread) -> None:
        self.fault, self.thread, self.process = fault, thread, os.getpid()
        self.is_raised = False
        # The threads and tasks that were alive at the first raise, and have not had it.
        self._untold: WeakSet[object] = WeakSet()

    def is_news(self) -> bool:
        """Whether it has yet to be raised in the running thread or task."""
        listeners = threading.current_thread(), _tasks()[0]
        return not self.is_raised or any(each in self._untold for each in listeners)

    def tell(self) -> KernelFault:
        """Return the error to raise, and count the running thread and task as told."""
        thread, (task, tasks) = threading.current_thread(), _tasks()
        error = copy.copy(self.fault)
        if thread is not self.thread:
            error.add_note(f"The kernel was launched by {self.thread.name!r}.")
        if self.is_raised:
            error.add_note("Another thread or task has had this fault too.")
        else:
            self._untold.update(threading.enumerate())
            self.is_raised = True
        if thread in self._untold:
            self._untold.update(tasks)
        self._untold -= {each for each in (thread, task) if each}
        return error


def _tasks() -> tuple[Any, set[Any]]:
    """The running asyncio task or None, and all tasks of this thread's loop."""
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError):
            return asyncio.current_task(), asyncio.all_tasks()
    return None, set()


class Burst:
    """The work that one thread queues on one device between two of its waits.

    Making a new object at each wait would add 10% to a launch and its wait. So if the
    wait finds nothing, and no other burst depends on this one, it reuses the object for
    the next burst and increments `serial`.

    Attributes:
        issuer: The `Issuer` of that thread and device.
        serial: A mark on memory is the pair of a burst and its serial. The mark expires
            when the serial changes.
        is_suspect: False once the work is known to have ended without a fault.
        sources: The other bursts whose results this one has used.
        findings: The faults in this burst or in its sources. A burst that has any is
            *closed*: its thread has gone on to a new one.
    """

    __slots__ = ("findings", "is_suspect", "issuer", "serial", "sources")

    def __init__(self, issuer: Any) -> None:
        self.issuer, self.serial, self.is_suspect = issuer, 1, True
        self.sources: frozenset[Burst] = frozenset()
        self.findings: tuple[Finding, ...] = ()


# New memory is marked with this and the serial 0, which is a mark that has expired.
NO_BURST = Burst(None)
