"""A link to a session on another server, and the sends and receives over it."""

from __future__ import annotations

import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from runtime_core import DeviceLost
from runtime_core.backend import Ring, View
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._device import Device
from runtime_core_remote._server._transport import HERE, THERE, LinkTransport

# Goes before each transfer's data: its size, the sender's count of alerts, how far
# those that are new to the link have yet to go, and why it is damaged if it is.
_STATUS = struct.Struct("<QQH238s")
# For how many seconds the sender has not heard from its client.
_BEAT = struct.Struct("<f")
# Of the time-out. The rest is for beats and news to travel.
_PATIENCE = 0.75
_SLICE_S, _SHARED_SLICE_S = 0.02, 0.001


class Peer:
    """Only the session's own thread uses it.

    Attributes:
        cause: Why it is lost, if it is.
        alerts: How many of the session's the other side has been told of.
    """

    def __init__(
        self,
        request: wire.Invite,
        transport: LinkTransport,
        beats: socket.socket,
        client_silence_s: Callable[[], float],
    ) -> None:
        self.id, self._name = request.id, request.name
        self._timeout_s, self.alerts = request.timeout_s, 0
        self._transport, self._beats = transport, beats
        self.sends = transport.connect(HERE, THERE).send
        self.receives = transport.connect(THERE, HERE).receive
        self.cause: str | None = None
        self._own_silence_s = client_silence_s
        self._heard_s, self._its_silence_s = time.monotonic(), 0.0
        threading.Thread(target=self._exchange_beats, daemon=True).start()

    def advance(self, timeout_s: float) -> bool:
        """Wait for all that is posted; True once it has ended, or the link is lost."""
        if self.cause:
            return True
        try:
            if all(
                ring.completed.wait(ring.position, timeout_s)
                for ring in (self.sends, self.receives)
            ):
                return True
            self._require_life()
        except DeviceLost as error:
            self.lose(error.message)
        return self.cause is not None

    def lose(self, why: str) -> None:
        if not self.cause:
            self.cause = f"the link to {self._name} is lost: {why}"
            self._transport.close()
            with suppress(OSError):
                self._beats.shutdown(socket.SHUT_RDWR)

    def _require_life(self) -> None:
        limit_s = _PATIENCE * self._timeout_s
        if time.monotonic() - self._heard_s > limit_s:
            raise DeviceLost("it has fallen silent")
        # It may then never get its part. A client that is paused is silent to both.
        if self._its_silence_s > limit_s and self._own_silence_s() < 0.8 * limit_s:
            raise DeviceLost("it is cut off from the client")

    def _exchange_beats(self) -> None:
        """These have their own connection, as data may wait for any length of time."""
        poller, data = select.poll(), b""
        with self._beats as beats, suppress(OSError):
            beats.setblocking(False)
            poller.register(beats, select.POLLIN)
            while True:
                with suppress(BlockingIOError):
                    beats.send(_BEAT.pack(self._own_silence_s()))
                time.sleep(min(self._timeout_s / 16, 0.5))
                if poller.poll(0):
                    if not (more := beats.recv(4096)):
                        return
                    data, self._heard_s = data + more, time.monotonic()
                while len(data) >= _BEAT.size:
                    (self._its_silence_s,) = _BEAT.unpack_from(data)
                    data = data[_BEAT.size :]


class End(NamedTuple):
    """This server's half of a transfer. `peer` is None if the link is gone."""

    is_send: bool
    device: Device
    peer: Peer | None
    view: View


def _post(ring: Ring, *parts: memoryview) -> None:
    for data in parts:
        ring.post(ring.position, View(data, 0, len(data), (len(data),)))
        ring.position += 1


class Exchange:
    """Transfers that are under way together, after all work queued before them."""

    def __init__(self, ends: Sequence[End]) -> None:
        # A fault is reported before the data that it has spoiled leaves.
        for device in {end.device for end in ends}:
            device.report()
            device.report_suppliers()
        self._peers = list({end.peer: None for end in ends if end.peer})
        self._receives: list[tuple[End, memoryview, memoryview, int]] = []
        memories = [end.device.expose(end.view, is_read=end.is_send) for end in ends]
        for end, data in zip(ends, memories, strict=True):
            is_send, device, peer, view = end
            if not peer or peer.cause:
                if not is_send:
                    device.damage.add(view, (peer and peer.cause) or "a link is gone")
            elif is_send:
                cause = (device.damage.find(view) or "").encode()
                count, hops = device.alerts.count, device.alerts.hops_since(peer.alerts)
                status = memoryview(_STATUS.pack(view.nbytes, count, hops, cause))
                peer.alerts = count
                _post(peer.sends, status, data)
            else:
                status = memoryview(bytearray(_STATUS.size))
                _post(peer.receives, status, data)
                self._receives.append((end, status, data, peer.receives.position))
        self._peers = [peer for peer in self._peers if not peer.advance(0)]

    def finish(self) -> None:
        """Wait for all. A receive that fails damages its view, and raises nothing."""
        peers = self._peers
        while peers:
            slice_s = _SLICE_S if len(peers) == 1 else _SHARED_SLICE_S
            peers = [peer for peer in peers if not peer.advance(slice_s)]
        for (_, device, peer, view), status, data, position in self._receives:
            assert peer
            nbytes, count, hops, text = _STATUS.unpack(status)
            cause: str | None = text.rstrip(b"\0").decode(errors="replace")
            if peer.receives.completed.value() < position:
                cause = peer.cause
            elif nbytes != view.nbytes:
                peer.lose("a send and its receive differ in size")
                cause = peer.cause
            elif hops:
                device.alerts.pass_on(peer.id, count, hops)
            if cause:
                device.damage.add(view, cause)
            else:
                device.damage.heal(view)
                device.commit(view, data)
