"""Fault records: one for each host thread, so the thread that launched always hears."""

from __future__ import annotations

import ctypes
import itertools
import threading
from array import array
from collections.abc import Sequence

from runtime_core._runtime._memory import Allocator, Storage
from runtime_core.backend import HOST, Driver, Marker, View
from runtime_core.ir.passes import RECORD_LENGTH, Site

_RECORD_NBYTES = 8 * RECORD_LENGTH

# Orders the clearing of records and the making of events.
tick = itertools.count().__next__


class Record:
    """One record in device memory."""

    def __init__(self, driver: Driver, storage: Storage) -> None:
        self._driver, self._storage = driver, storage
        handle = storage.block.view.handle
        self.view = View(handle, 0, _RECORD_NBYTES, (RECORD_LENGTH,))
        self._site = None
        if driver.capabilities.dlpack_device == HOST:
            self._site = ctypes.c_int64.from_address(storage.block.address)
        self._clear()

    def take(self) -> Sequence[int] | None:
        """The record's words if it holds a fault, which it then forgets."""
        # Host memory is glanced at first, as this is part of every wait.
        if self._site is not None and not self._site.value:
            return None
        words = array("q", bytes(_RECORD_NBYTES))
        self._driver.copy_out(memoryview(words).cast("B"), self.view)
        if not words[0]:
            return None
        self._clear()
        return words

    def is_set(self, marker: Marker, marked_at: int) -> bool:
        """Whether it shows a fault, without waiting for work after a reached marker."""
        if self._cleared_at > marked_at:
            return False  # it serves only later work, and may still hold old bytes
        site = bytearray(8)
        marker.peek(memoryview(site), self.view.part(0, len(site)))
        return any(site)

    def _clear(self) -> None:
        self._driver.copy_in(self.view, memoryview(bytes(_RECORD_NBYTES)))
        self._cleared_at = tick()


class _Lease:
    """Hands a record over when its thread ends."""

    def __init__(self, record: Record, orphans: list[Record]) -> None:
        self._record, self._orphans = record, orphans

    def __del__(self) -> None:
        self._orphans.append(self._record)


class _Own(threading.local):
    view: View | None = None
    record: Record | None = None
    lease: _Lease | None = None


class Faults:
    """The fault records of one device.

    Attributes:
        own: This thread's record, once it has launched a kernel with checks.
        orphans: The records of threads that have ended.
        sites: Every place that can fault, in the kernels compiled so far.
    """

    def __init__(self, driver: Driver, allocator: Allocator) -> None:
        self._driver, self._allocator = driver, allocator
        self.own = _Own()
        self.orphans: list[Record] = []
        self.sites: dict[int, Site] = {}

    def view(self) -> View:
        """This thread's record, as the last argument of a kernel with checks."""
        own = self.own
        if own.view is None:
            record = Record(self._driver, self._allocator.allocate(_RECORD_NBYTES))
            own.record, own.lease = record, _Lease(record, self.orphans)
            own.view = record.view
        return own.view

    def is_pending(self, marker: Marker, marked_at: int) -> bool:
        """Whether a fault for this thread to hear of shows at a reached marker."""
        records = [self.own.record, *self.orphans]
        return any(record and record.is_set(marker, marked_at) for record in records)

    def raise_own(self) -> None:
        """Raise this thread's fault, if work that has finished left one."""
        record = self.own.record
        if record and (words := record.take()):
            raise self.sites[words[0]].fault(words)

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
                raise self.sites[words[0]].fault(words)
