"""Which memory a fault may have affected, and who has yet to hear of it.

A fault record does not say which launch wrote to it. So each allocation is marked with
the burst that last wrote it, and a fault counts against all that its burst has written.
"""

from __future__ import annotations

import copy
import sys
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from runtime_core._base._errors import KernelFault


class Finding:
    """A fault that has been taken from its record.

    Each thread or asyncio task hears of it at most once. Those that start after it was
    first raised never do, so that it cannot haunt a server or a notebook.
    """

    def __init__(self, fault: KernelFault, thread: threading.Thread) -> None:
        self.fault, self.thread = fault, thread
        self.is_raised = False
        self._untold: WeakSet[object] = WeakSet()

    def is_news(self) -> bool:
        """Whether the running thread or task has yet to hear of it."""
        listeners = threading.current_thread(), _tasks()[0]
        return not self.is_raised or any(each in self._untold for each in listeners)

    def tell(self) -> KernelFault:
        """The error to raise in the running thread or task."""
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

    A new object would add a tenth to a launch and its wait. So a wait that has nothing
    to report keeps a burst that nobody follows, and only raises its `serial`.

    Attributes:
        serial: A mark on memory holds only while it has the same number.
        is_suspect: False once its work is known to have ended without a fault.
        sources: Other bursts whose results it has used.
        findings: Empty until a fault in it or in a source has closed it.
    """

    __slots__ = ("findings", "is_suspect", "issuer", "serial", "sources")

    def __init__(self, issuer: Any) -> None:
        self.issuer, self.serial, self.is_suspect = issuer, 1, True
        self.sources: frozenset[Burst] = frozenset()
        self.findings: tuple[Finding, ...] = ()


# With the serial 0, this marks memory that no command has written.
NO_BURST = Burst(None)
