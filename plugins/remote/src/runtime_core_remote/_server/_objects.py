"""What a session has made, by the ids that its client chose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from runtime_core import ArgumentError, Error
from runtime_core.backend import Record, SourceModule, View
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._device import Device

_T = TypeVar("_T")

# Bounds the host memory behind objects. A unit stands for up to about a kilobyte.
MAX_WEIGHT = 1 << 22


@dataclass(slots=True, eq=False)
class Buffer:
    device: Device
    handle: Any
    nbytes: int


class FaultRecord:
    """No request can name its memory, so a client cannot forge what it holds."""

    def __init__(self, device: Device) -> None:
        self.device, driver = device, device.driver
        own = driver.allocate_record(Record.NBYTES)
        self._is_ordinary = own is None
        handle = device.reserve.allocate(Record.NBYTES) if own is None else own
        self.record = Record(driver, handle)

    def free(self) -> None:
        """Only once no work or marker uses it."""
        if self._is_ordinary:
            self.device.driver.free(self.record.view.handle, Record.NBYTES)


@dataclass(slots=True, eq=False)
class Module:
    device: Device
    source: SourceModule


class Objects:
    """
    Attributes:
        removals: Grows whenever an object goes.
    """

    def __init__(self) -> None:
        self._found: dict[int, Any] = {}
        self._weights: dict[int, int] = {}
        self._weight = self.removals = 0

    def require_room(self, id: int, weight: int) -> None:
        """Call this before making the object."""
        if id in self._found:
            raise ArgumentError(f"the id {id} is in use")
        if self._weight + weight > MAX_WEIGHT:
            raise Error(
                "the session's buffers, kernels and graphs are past the server's limit "
                f"of {MAX_WEIGHT:,} objects, ops and arguments"
            )

    def add(self, id: int, item: object, weight: int) -> None:
        self.require_room(id, weight)
        self._found[id], self._weights[id] = item, weight
        self._weight += weight

    def get(self, id: Any, kind: type[_T]) -> _T:
        item = self._found.get(id)
        if not isinstance(item, kind):
            raise ArgumentError(f"this session has no {kind.__name__.lower()} {id}")
        return item

    def remove(self, id: int) -> None:
        del self._found[id]
        self._weight -= self._weights.pop(id)
        self.removals += 1

    def buffer(self, id: int, device: Device) -> Buffer:
        buffer = self.get(id, Buffer)
        if buffer.device is not device:
            raise ArgumentError(f"buffer {id} is not on {device.name}")
        return buffer

    def span(self, span: wire.Span) -> tuple[Device, View]:
        """Bytes within a buffer. Drivers take no empty copy or fill."""
        id, offset, nbytes = span
        buffer = self.get(id, Buffer)
        if not 0 < nbytes <= buffer.nbytes - offset:
            raise out_of_range(offset, nbytes, buffer.nbytes)
        return buffer.device, View(buffer.handle, offset, nbytes, (nbytes,))

    def use_record(self, id: Any, device: Device) -> View:
        """A record for queued work. The device's next wait reports on it."""
        found = self.get(id, FaultRecord)
        if found.device is not device:
            raise ArgumentError(f"record {id} is not on {device.name}")
        device.records_in_use[id] = found.record
        return found.record.view


def out_of_range(offset: int, nbytes: int, size: int) -> ArgumentError:
    return ArgumentError(
        f"{nbytes:,} bytes at offset {offset:,} are no range of a buffer of {size:,}"
    )
