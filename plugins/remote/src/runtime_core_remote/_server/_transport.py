"""Moves bulk data between two workers, through the core's `Transport` interface.

Each link has one transport, whose peer groups are `HERE` and `THERE`. A view's handle
is a memoryview. Data moves while a thread waits for a ring's `completed`.
"""

from __future__ import annotations

import itertools
import select
import socket
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from runtime_core import DeviceLost
from runtime_core.backend import QueuePair, Ring, Signal, Transport, View
from runtime_core_remote._platform import spin

HERE, THERE = "here", "there"
NIXL_MODULE = "nixl_cu12"
_DEPTH = 2**62
_PARTS_AT_ONCE = 64


class _Count(Signal):
    def __init__(self, advance: Callable[[float], None]) -> None:
        self._advance, self._count = advance, 0

    def value(self) -> int:
        return self._count

    def set(self, value: int) -> None:
        self._count = value

    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        start_s = time.monotonic()
        while self._count < value:
            left_s = 1 if timeout_s is None else start_s + timeout_s - time.monotonic()
            self._advance(max(left_s, 0))
            if left_s <= 0:
                break
        return self._count >= value


class HostRing(Ring):
    """The sends, or the receives, that have been posted on a link.

    Attributes:
        waiting: The bytes that have yet to move, for each unfinished posting.
    """

    def __init__(self, advance: Callable[[float], None]) -> None:
        super().__init__(_DEPTH, _Count(advance), _Count(advance))
        self.waiting: deque[memoryview] = deque()

    def post(self, position: int, view: View) -> None:
        self.waiting.append(view.handle[view.offset : view.offset + view.nbytes])
        self.doorbell.set(position + 1)

    def consume(self, nbytes: int) -> None:
        """Note that so many more bytes have moved."""
        waiting, ended = self.waiting, self.completed.value()
        while waiting and nbytes >= len(waiting[0]):
            nbytes, ended = nbytes - len(waiting.popleft()), ended + 1
        if nbytes:
            waiting[0] = waiting[0][nbytes:]
        self.completed.set(ended)


class _FarRing(HostRing):
    def post(self, position: int, view: View) -> None:
        raise NotImplementedError("this side belongs to the other worker")


class LinkTransport(Transport):
    """A transport that is given an authenticated socket to the other worker."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.sends, self.receives = HostRing(self._advance), HostRing(self._advance)

    def connect(self, source: object, target: object) -> QueuePair:
        far = _FarRing(self._advance)
        if (source, target) == (HERE, THERE):
            return QueuePair(self.sends, far)
        return QueuePair(far, self.receives)

    def close(self) -> None:
        """Close the link. After this, no posted memory is read or written."""
        self.socket.close()

    @abstractmethod
    def move(self) -> bool:
        """Move what can move at once, and say if anything did. Raises `OSError`."""

    @abstractmethod
    def rest(self, timeout_s: float) -> None:
        """Block until more may move, or for this long."""

    def _advance(self, timeout_s: float) -> None:
        try:
            if not self.move() and timeout_s:
                self.rest(timeout_s)
        except OSError as error:
            raise DeviceLost(str(error)) from None


class TcpTransport(LinkTransport):
    """Sends and receives postings one after another on the socket, without a copy."""

    def move(self) -> bool:
        has_moved = False
        if self.sends.waiting:
            with suppress(BlockingIOError):
                parts = itertools.islice(self.sends.waiting, _PARTS_AT_ONCE)
                self.sends.consume(self.socket.sendmsg(parts))
                has_moved = True
        if self.receives.waiting:
            with suppress(BlockingIOError):
                parts = itertools.islice(self.receives.waiting, _PARTS_AT_ONCE)
                wants_bytes, nbytes = self.receives.waiting[0], 0
                if wants_bytes and not (nbytes := self.socket.recvmsg_into(parts)[0]):
                    raise ConnectionError("that server has closed the connection")
                self.receives.consume(nbytes)
                has_moved = True
        return has_moved

    def rest(self, timeout_s: float) -> None:
        poller = select.poll()
        poller.register(
            self.socket,
            select.POLLOUT * bool(self.sends.waiting)
            | select.POLLIN * bool(self.receives.waiting),
        )
        if not spin(poller):
            poller.poll(1000 * timeout_s)
