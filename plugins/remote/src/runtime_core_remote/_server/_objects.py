"""What a session has made, by the ids that its client chose."""

from __future__ import annotations

from collections.abc import Iterable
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
        handle = device.quota.reserve.allocate(Record.NBYTES) if own is None else own
        self.record = Record(driver, handle)

    def free(self) -> None:
        """Only once no work or marker uses it."""
        if self._is_ordinary:
            self.device.driver.free(self.record.view.handle, Record.NBYTES)


@dataclass(slots=True, eq=False)
class Module:
    device: Device
    source: SourceModule


@dataclass(slots=True, eq=False)
class _Entry:
    """An object, and what it counts against `MAX_WEIGHT`.

    Attributes:
        needs: The objects that this one keeps alive, as a graph does its programs.
        holders: One for the client's id, and one for each entry that needs this one.
    """

    item: object
    weight: int
    needs: list[_Entry]
    holders: int = 1


class Objects:
    """
    Attributes:
        removals: Grows whenever an object goes.
    """

    def __init__(self) -> None:
        self._found: dict[int, Any] = {}
        self._entries: dict[int, _Entry] = {}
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

    def add(
        self, id: int, item: object, weight: int, needs: Iterable[int] = ()
    ) -> None:
        """Add an object. It keeps alive the objects whose ids are in `needs`."""
        self.require_room(id, weight)
        entry = _Entry(item, weight, [self._entries[each] for each in needs])
        for needed in entry.needs:
            needed.holders += 1
        self._found[id], self._entries[id] = item, entry
        self._weight += weight

    def get(self, id: Any, kind: type[_T]) -> _T:
        item = self._found.get(id)
        if not isinstance(item, kind):
            raise ArgumentError(f"this session has no {kind.__name__.lower()} {id}")
        return item

    def remove(self, id: int) -> list[object]:
        """Forget an id. Returns the objects that nothing holds any more."""
        if id not in self._found:
            raise ArgumentError(f"this session has nothing to free as {id}")
        del self._found[id]
        self.removals += 1
        entry, released = self._entries.pop(id), []
        for each in (entry, *entry.needs):
            each.holders -= 1
            if not each.holders:
                self._weight -= each.weight
                released.append(each.item)
        return released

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
        device.reports.records[id] = found.record
        return found.record.view


def out_of_range(offset: int, nbytes: int, size: int) -> ArgumentError:
    return ArgumentError(
        f"{nbytes:,} bytes at offset {offset:,} are no range of a buffer of {size:,}"
    )
