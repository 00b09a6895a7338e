"""Records of faults and printed lines: each host thread has, and hears, its own."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import sys
import threading
from array import array
from collections.abc import Mapping, Sequence

from runtime_core._runtime._memory import Allocator, Storage
from runtime_core.backend import HOST, Driver, Marker, View
from runtime_core.ir.passes._record import (
    CURSOR,
    DESCRIBED,
    DETAILS,
    FAULT,
    LOG_START,
    RECORD_LENGTH,
    Line,
    Site,
    described_fault,
)

_RECORD_NBYTES = 8 * RECORD_LENGTH
_HEAD_NBYTES = 8 * DETAILS
_CLEAR = bytes(_HEAD_NBYTES)

# Orders the clearing of records and the making of events.
tick = itertools.count().__next__


class Record:
    """One record in device memory."""

    def __init__(self, driver: Driver, storage: Storage) -> None:
        self._driver, self._storage = driver, storage
        handle = storage.block.view.handle
        self.view = View(handle, 0, _RECORD_NBYTES, (RECORD_LENGTH,))
        self._head = None
        if driver.capabilities.dlpack_device == HOST:
            self._head = (ctypes.c_char * _HEAD_NBYTES).from_address(
                storage.block.address
            )
        self._clear()

    def take(self) -> Sequence[int] | None:
        """The record's words if it holds anything, which it then forgets."""
        # Host memory is glanced at first, as this is part of every wait.
        if self._head is not None and self._head.raw == _CLEAR:
            return None
        head = self._read(DETAILS)
        if not any(head):
            return None
        words = self._read(min(LOG_START + head[CURSOR], RECORD_LENGTH))
        self._clear()
        return words

    def is_set(self, marker: Marker, marked_at: int) -> bool:
        """Whether it shows a fault, without waiting for work after a reached marker."""
        if self._cleared_at > marked_at:
            return False  # it serves only later work, and may still hold old bytes
        site = bytearray(8)
        marker.peek(memoryview(site), self.view.part(0, len(site)))
        return any(site)

    def _read(self, count: int) -> Sequence[int]:
        words = array("q", bytes(8 * count))
        self._driver.copy_out(memoryview(words).cast("B"), self.view.part(0, 8 * count))
        return words

    def _clear(self) -> None:
        self._driver.copy_in(self.view.part(0, _HEAD_NBYTES), memoryview(_CLEAR))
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
        self._lines: dict[int, Line] = {}

    def expect_lines(self, lines: Mapping[int, Line]) -> None:
        """Learn what a kernel prints. A program that never waits still shows it."""
        if not self._lines:
            atexit.register(self._flush)
        self._lines.update(lines)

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
        """Print this thread's lines and raise its fault, of work that has finished."""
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

    def _flush(self) -> None:
        self._driver.wait()
        self.raise_own()
        self.raise_orphaned()

    def _report(self, words: Sequence[int]) -> None:
        at, texts = LOG_START, []
        while at < len(words):
            line = self._lines[words[at]]
            start, at = at + 1, at + 1 + len(line.dtypes)
            if at <= len(words):
                texts.append(line.text(words[start:at]))
        if texts:
            print(end="".join(texts))
        if LOG_START + words[CURSOR] > RECORD_LENGTH:
            print(
                f"runtime-core: kernels printed more than the {len(texts)} lines that "
                "fit between two waits; print less, or synchronize more often",
                file=sys.stderr,
            )
        if words[FAULT] == DESCRIBED:
            raise described_fault(words)
        if words[FAULT]:
            raise self.sites[words[FAULT]].fault(words)
