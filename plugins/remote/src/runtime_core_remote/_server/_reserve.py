"""Memory that is held back for the allocations that a client does not wait for.

If such an allocation fails, the session ends, because there is no answer to carry the
error. Other sessions may fill the device at any time, so the memory is set aside first.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from runtime_core.backend import Driver

# Each session holds this much back, and pays a round trip whenever that is used up.
_RESERVE_NBYTES = 16 << 20
# This part of it is for fault records, which a client does not count.
_SLACK_NBYTES = 1 << 20


class Reserve:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._handle: Any = None
        self._nbytes = 0

    def allocate(self, nbytes: int) -> Any:
        """Allocate from the driver, and draw on the reserve if the device is full."""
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
        """Refill the reserve. Returns what the client may allocate without waiting."""
        if self._nbytes < _RESERVE_NBYTES:
            self._hold(_RESERVE_NBYTES)
        return max(self._nbytes - _SLACK_NBYTES, 0)

    def _hold(self, nbytes: int) -> None:
        """Resize the reserve. It stays as it is if the new one does not fit too."""
        with suppress(MemoryError):
            old, old_nbytes = self._handle, self._nbytes
            self._handle = self._driver.allocate(nbytes) if nbytes > 0 else None
            self._nbytes = max(nbytes, 0)
            if old_nbytes:
                self._driver.free(old, old_nbytes)
