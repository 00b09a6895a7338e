"""Memory that is held back for the allocations that a client does not wait for.

One of those that fails ends the session, and others may fill the device at any time.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from runtime_core.backend import Driver

# Every session keeps this much idle, and pays a round trip each time it grows by it.
_RESERVE_NBYTES = 16 << 20
# For a few fault records, which a client does not count.
_SLACK_NBYTES = 1 << 20


class Reserve:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._handle: Any = None
        self._nbytes = 0

    def allocate(self, nbytes: int) -> Any:
        """Like the driver's, but it draws on the reserve if the device is full."""
        with suppress(MemoryError):
            return self._driver.allocate(nbytes)
        left_nbytes = self._nbytes
        try:
            self._hold(0)
            handle = self._driver.allocate(nbytes)
            left_nbytes -= nbytes
            return handle
        finally:
            self._hold(left_nbytes)

    def renew(self) -> int:
        """How much the client may now allocate without waiting."""
        if self._nbytes < _RESERVE_NBYTES:
            self._hold(_RESERVE_NBYTES)
        return max(self._nbytes - _SLACK_NBYTES, 0)

    def _hold(self, nbytes: int) -> None:
        """Hold this much instead. Without room for it beside the old, keep that."""
        with suppress(MemoryError):
            old, old_nbytes = self._handle, self._nbytes
            self._handle = self._driver.allocate(nbytes) if nbytes > 0 else None
            self._nbytes = max(nbytes, 0)
            if old_nbytes:
                self._driver.free(old, old_nbytes)
