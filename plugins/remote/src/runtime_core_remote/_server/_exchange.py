"""Sends and receives between this server's devices and its links."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from runtime_core.backend import Ring, View
from runtime_core_remote._server._device import Device
from runtime_core_remote._server._link import Link

# This goes before each transfer's data. It holds the data's size, the sender's count of
# alerts, the hops left to alerts that are new to the link, and the cause of any damage.
_STATUS = struct.Struct("<QQH238s")
# How long to wait on one link at a time: when it is the only one, and when it is not.
_SLICE_S, _SHARED_SLICE_S = 0.02, 0.001


class End(NamedTuple):
    """This server's half of a transfer. `link` is None if the link is gone."""

    is_send: bool
    device: Device
    link: Link | None
    view: View


def _post(ring: Ring, *parts: memoryview) -> None:
    for data in parts:
        ring.post(ring.position, View(data, 0, len(data), (len(data),)))
        ring.position += 1


class Exchange:
    """Starts several transfers together, once all work queued before them has ended."""

    def __init__(self, ends: Sequence[End]) -> None:
        # Report each fault before the data that it has spoiled leaves this server.
        for device in {end.device for end in ends}:
            device.report()
            device.report_suppliers()
        self._links = list({end.link: None for end in ends if end.link})
        self._receives: list[tuple[End, memoryview, memoryview, int]] = []
        memories = [
            end.device.staging.expose(end.view, is_read=end.is_send) for end in ends
        ]
        for end, data in zip(ends, memories, strict=True):
            is_send, device, link, view = end
            if not link or link.cause:
                if not is_send:
                    device.damage.add(view, (link and link.cause) or "its link is gone")
            elif is_send:
                cause = (device.damage.find(view) or "").encode()
                count, hops = device.alerts.count, device.alerts.hops_since(link.alerts)
                status = memoryview(_STATUS.pack(view.nbytes, count, hops, cause))
                link.alerts = count
                _post(link.sends, status, data)
            else:
                status = memoryview(bytearray(_STATUS.size))
                _post(link.receives, status, data)
                self._receives.append((end, status, data, link.receives.position))
        self._links = [link for link in self._links if not link.advance(0)]

    def finish(self) -> None:
        """Wait for all transfers. A receive that fails only damages its view."""
        links = self._links
        while links:
            slice_s = _SLICE_S if len(links) == 1 else _SHARED_SLICE_S
            links = [link for link in links if not link.advance(slice_s)]
        for (_, device, link, view), status, data, position in self._receives:
            assert link
            nbytes, count, hops, text = _STATUS.unpack(status)
            cause: str | None = text.rstrip(b"\0").decode(errors="replace")
            if link.receives.completed.value() < position:
                cause = link.cause
            elif nbytes != view.nbytes:
                link.lose("a send and its receive differ in size")
                cause = link.cause
            elif hops:
                device.alerts.pass_on(link.id, count, hops)
            if cause:
                device.damage.add(view, cause)
            else:
                device.damage.heal(view)
                device.staging.commit(view, data)
