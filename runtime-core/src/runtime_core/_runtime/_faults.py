"""Records of faults and printed lines: each host thread has, and hears, its own."""

from __future__ import annotations

import atexit
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from runtime_core._errors import DeviceLost, KernelFault
from runtime_core._runtime._memory import Allocator, invent_address
from runtime_core.backend import Driver, Lowerer, Marker, Record, View
from runtime_core.backend._record import CLEAR_HEAD

if TYPE_CHECKING:
    from runtime_core._runtime._device import Device

# Orders the clearing of records and the making of events.
tick = itertools.count().__next__
# How long an exit waits to hear of a fault in work that nothing else needs.
_EXIT_WAIT_S = 0.5


class _ThreadRecord(Record):
    """A record that owns its memory, and knows which events it can concern."""

    def __init__(self, driver: Driver, allocator: Allocator) -> None:
        handle = driver.allocate_record(self.NBYTES)
        if handle is None:
            self._storage = allocator.allocate(self.NBYTES)
            handle = self._storage.block.view.handle
        super().__init__(driver, handle)

    def is_set(self, marker: Marker, marked_at: int) -> bool:
        # One that was cleared later serves only later work, and may hold old bytes.
        return self._cleared_at < marked_at and self.shows_fault(marker)

    def _clear(self) -> None:
        super()._clear()
        self._cleared_at = tick()


class _Lease:
    """Hands a record over when its thread ends."""

    def __init__(self, record: _ThreadRecord, orphans: list[_ThreadRecord]) -> None:
        self._record, self._orphans = record, orphans

    def __del__(self) -> None:
        self._orphans.append(self._record)


class _Own(threading.local):
    view: View | None = None
    # Its `raw` is `CLEAR_HEAD` only if the record is known to hold nothing.
    head: Any = SimpleNamespace(raw=CLEAR_HEAD)
    record: _ThreadRecord | None = None
    lease: _Lease | None = None
    # When this thread last queued copies to here from each set of devices.
    sources: dict[frozenset[Device], int] | None = None
    # When it last waited for this device.
    waited_at = -1


class Faults:
    """The fault records of one device.

    Attributes:
        address: Stands for the records, where commands are ordered by their memory.
        own: This thread's record, once it has launched a kernel with checks.
        orphans: The records of threads that have ended.
        has_peers: Whether there have been direct copies to or from the device.
        lowerer: Knows every place that can fault, in the kernels compiled so far.
    """

    def __init__(self, driver: Driver, allocator: Allocator, name: str) -> None:
        self._driver, self._allocator = driver, allocator
        self.address = invent_address()
        self.own = _Own()
        self.orphans: list[_ThreadRecord] = []
        self.lowerer = Lowerer(driver.capabilities, name)
        self.has_peers = self._prints = False
        self._marker: Marker | None = None
        self._records: weakref.WeakSet[_ThreadRecord] = weakref.WeakSet()
        atexit.register(_leave, weakref.ref(self), os.getpid())

    def follow(self, sources: frozenset[Device]) -> None:
        """Note direct copies to here, so that this thread's next wait looks there."""
        self.has_peers = True
        if self.own.sources is None:
            self.own.sources = {}
        self.own.sources[sources] = tick()

    def expect_glance(self) -> None:
        """Call this before the first direct copy from here is queued."""
        self.has_peers = True
        self._marker = self._marker or self._driver.mark()

    def raise_any(self) -> None:
        """After a wait for all work: print this thread's lines, and raise its fault."""
        self.raise_own()
        self.raise_orphaned()
        if self.own.sources:
            self.raise_upstream()

    def raise_upstream(self) -> None:
        """After a wait for all work: raise this thread's fault on a supplier."""
        for device in self.faulted_suppliers(tick()):
            device.synchronize()
        # Only now, as each wait raises one fault, and another supplier may have more.
        self.own.sources = None

    def faulted_suppliers(self, reached_at: int) -> Iterator[Device]:
        """The devices whose data has come here, by any way, and that show a fault.

        The work here from before `reached_at` has ended, and so have their kernels
        before those copies. A glance at their records therefore does, with no wait.
        """
        pending, seen = [(self, reached_at)], {self: reached_at}
        while pending:
            target, needed_at = pending.pop()
            for sources, copied_at in list((target.own.sources or {}).items()):
                before = min(copied_at, needed_at)
                for device in sources:
                    faults = device._faults
                    if seen.get(faults, -1) < before:
                        seen[faults] = before
                        pending.append((faults, before))
                        if faults.own.waited_at < before and faults._glance(before):
                            yield device

    def _glance(self, before: int) -> bool:
        marker = self._marker
        try:
            return bool(marker and marker.wait(0) and self.is_pending(marker, before))
        except DeviceLost:  # the data has arrived, or the caller's own wait had failed
            self._marker = None
            return False

    def expect_lines(self) -> None:
        """Show what kernels print even in a program that never waits."""
        self._prints = True

    def view(self) -> View:
        """This thread's record, as the last argument of a kernel with checks."""
        own = self.own
        if own.view is None:
            record = _ThreadRecord(self._driver, self._allocator)
            own.record, own.lease = record, _Lease(record, self.orphans)
            self._records.add(record)
            own.head = record._head or SimpleNamespace(raw=None)
            own.view = record.view
        return own.view

    def is_pending(self, marker: Marker, marked_at: int) -> bool:
        """Whether a fault for this thread to hear of shows at a reached marker."""
        records = [self.own.record, *self.orphans]
        return any(record and record.is_set(marker, marked_at) for record in records)

    def raise_own(self) -> None:
        """Print this thread's lines and raise its fault, of work that has finished."""
        if self._marker:
            self.own.waited_at = tick()
        record = self.own.record
        if record and (words := record.take()):
            self._report(words)

    def raise_orphaned(self) -> None:
        """Wait for the work of threads that have ended, and raise a fault of theirs."""
        while self.orphans:
            try:
                record = self.orphans.pop()
            except IndexError:
                return
            try:
                self._driver.wait()
            except BaseException:
                self.orphans.append(record)
                raise
            if words := record.take():
                self._report(words)

    def finish(self) -> None:
        """At exit, end the work that can outlast the process, and tell what it left."""
        if self._prints or self._allocator.has_imports:
            self._driver.wait()
        elif not self._records or not self._driver.mark().wait(_EXIT_WAIT_S):
            return
        for record in list(self._records):
            try:
                if words := record.take():
                    self._report(words)
            except KernelFault as fault:
                print(
                    f"runtime-core: a fault was never waited for\n{fault}",
                    file=sys.stderr,
                )

    def _report(self, words: Sequence[int]) -> None:
        text, warning, fault = self.lowerer.report(words)
        if text:
            print(end=text)
        if warning:
            print(warning, file=sys.stderr)
        if fault:
            raise fault


def _leave(reference: Callable[[], Faults | None], process: int) -> None:
    # A forked child has no share in its parent's work.
    if (faults := reference()) and os.getpid() == process:
        with suppress(DeviceLost, KeyboardInterrupt):
            faults.finish()
