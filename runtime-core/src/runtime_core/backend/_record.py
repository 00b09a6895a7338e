"""The host's side of a record, in which kernels leave faults and printed lines."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any

from runtime_core.backend._driver import HOST, Driver, Marker, View
from runtime_core.ir.passes._record import CURSOR, DETAILS, LOG_START, RECORD_LENGTH

_HEAD_NBYTES = 8 * DETAILS
CLEAR_HEAD = bytes(_HEAD_NBYTES)


class Record:
    """A record in `NBYTES` of a driver's memory, which the caller keeps alive.

    Only a plugin that drives another plugin's driver needs one.

    Attributes:
        view: The last argument of a kernel that has a record.
    """

    NBYTES = 8 * RECORD_LENGTH

    def __init__(self, driver: Driver, handle: Any) -> None:
        self._driver = driver
        self.view = View(handle, 0, self.NBYTES, (RECORD_LENGTH,))
        self._head_view, self._head = self.view.part(0, _HEAD_NBYTES), None
        if driver.capabilities.dlpack_device == HOST:
            address = driver.address(handle)
            self._head = (ctypes.c_char * _HEAD_NBYTES).from_address(address)
        self._clear()

    def take(self) -> Sequence[int] | None:
        """Its words if it holds anything, which it then forgets. Call after a wait."""
        if self._head is not None and self._head.raw == CLEAR_HEAD:
            return None
        head = bytearray(CLEAR_HEAD)
        self._driver.copy_out(memoryview(head), self._head_view)
        if head == CLEAR_HEAD:
            return None
        count = min(LOG_START + array("q", head)[CURSOR], RECORD_LENGTH)
        words = array("q", bytes(8 * count))
        self._driver.copy_out(memoryview(words).cast("B"), self.view.part(0, 8 * count))
        self._clear()
        return words

    def shows_fault(self, marker: Marker) -> bool:
        """Whether it has one, without waiting for work after a reached marker."""
        site = bytearray(8)
        marker.peek(memoryview(site), self.view.part(0, len(site)))
        return any(site)

    def _clear(self) -> None:
        self._driver.copy_in(self._head_view, memoryview(CLEAR_HEAD))
