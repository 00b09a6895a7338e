"""A session's share of one device's memory."""

from __future__ import annotations

from typing import Any

from runtime_core import OutOfMemory
from runtime_core.backend import Driver, View
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._reserve import Reserve


class Quota:
    """Allocates a session's buffers, within `--max-memory` and the device's size."""

    def __init__(self, driver: Driver, name: str, max_nbytes: int | None) -> None:
        self._driver, self._name, self._max_nbytes = driver, name, max_nbytes
        self._used_nbytes = 0
        self.reserve = Reserve(driver)

    def allocate(self, nbytes: int) -> Any:
        """Allocate memory and zero it, as another session may have used it before."""
        total = self._used_nbytes + nbytes
        if self._max_nbytes:
            what = "the session's buffers"
            wire.require_within(total, self._max_nbytes, what, "--max-memory")
        try:
            if total > (self._driver.capabilities.memory_nbytes or total):
                raise MemoryError
            handle = self.reserve.allocate(nbytes)
        except MemoryError:
            raise OutOfMemory(f"the server's {self._name} is out of memory") from None
        self._used_nbytes = total
        self._driver.fill(View(handle, 0, nbytes, (nbytes,)), b"\0")
        return handle

    def free(self, handle: Any, nbytes: int) -> None:
        """Free memory that no queued work uses."""
        self._driver.free(handle, nbytes)
        self._used_nbytes -= nbytes
