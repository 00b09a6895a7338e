"""Lets queues reach the memory of their peers and of the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from runtime_core.backend import Operand, Slot, View
from runtime_core_queues._hardware import Hardware

Pins: TypeAlias = list[tuple[Hardware, View]]


def _pin(device: Hardware, view: View, host: Hardware, pins: Pins) -> View:
    handle = device.pin(host.address(view.handle) + view.offset, view.nbytes)
    pins.append((device, pinned := view._replace(handle=handle, offset=0)))
    return pinned


def unpin(pins: Pins) -> None:
    for device, view in pins:
        device.unpin(view.handle)


class Mappings:
    """The memory of other devices that one batch's copies use.

    Fixed memory is mapped once. Memory that comes through a slot is *swapped*, and is
    mapped at each replay.

    A peer's memory keeps its handle, and stays mapped until its owner frees it. Host
    memory can be freed without notice, so it is pinned only for as long as the graph or
    the replay that needs it.
    """

    def __init__(self, new_slot: Callable[[], Slot]) -> None:
        self._new_slot = new_slot
        self.fixed_pins: Pins = []
        self._bases: dict[tuple[Hardware, View | Slot, Hardware], View | Slot] = {}
        self._swapped_peers: set[tuple[Hardware, Slot, Hardware]] = set()
        self._swapped_hosts: list[tuple[Hardware, Slot, Hardware]] = []

    @property
    def varies(self) -> bool:
        """Whether replays need `bind`."""
        return bool(self._swapped_peers or self._swapped_hosts)

    def borrow(self, device: Hardware, operand: Operand, owner: Hardware) -> Operand:
        """Make an operand of `owner` usable by `device`, and return it in that form."""
        base = operand.base
        if device.peer_group == owner.peer_group:
            if device is not owner and device.needs_mapping:
                if isinstance(base, View):
                    device.map(base, owner)
                else:
                    self._swapped_peers.add((device, base, owner))
            return operand
        if (key := (device, base, owner)) not in self._bases:
            if isinstance(base, View):
                self._bases[key] = _pin(device, base, owner, self.fixed_pins)
            else:
                self._bases[key] = self._new_slot()
                self._swapped_hosts.append((device, base, owner))
        return operand._replace(base=self._bases[key])

    def bind(self, table: Sequence[Any], pins: Pins) -> None:
        """Map a replay's swapped views. Those of the host are appended to `pins`."""
        for device, slot, owner in self._swapped_peers:
            device.map(table[slot.position], owner)
        for device, slot, host in self._swapped_hosts:
            _pin(device, table[slot.position], host, pins)
