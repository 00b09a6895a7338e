"""What goes out to a server and what comes in, a step at a time and never blocking.

Ctrl-C may strike at any call, and must not leave half a frame. So a count of moved
bytes is stored by the native code that gets it, and each step is committed by one
assignment, in which Python runs no signal handler.
"""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from runtime_core_remote import _protocol as wire

BATCH_LENGTH = 256
_RECEIVE_NBYTES = 32 << 10
_PARTS_AT_ONCE = 32
_MAX_REPLY_NBYTES = 1 << 28


class Payload:
    """Memory that is sent, or received into, in parts."""

    __slots__ = ("counts", "data")

    def __init__(self, data: memoryview) -> None:
        self.data, self.counts = data, [0]

    def is_done(self) -> bool:
        return sum(self.counts) == len(self.data)

    def advance(self, move: Callable[[memoryview], int]) -> bool:
        """Move one more part; True if it is then done."""
        counts = self.counts
        counts[:] = [sum(counts)]
        if rest := self.data[counts[0] :]:
            counts.extend(map(move, [rest]))
            if not counts[-1]:
                raise EOFError
        return self.is_done()


class Promise:
    """The reply to a question, once it has come with all of its bytes."""

    __slots__ = ("into", "reply")

    def __init__(self, into: memoryview | None) -> None:
        self.into = into
        self.reply: wire.Answer | wire.Failure | None = None

    def is_done(self) -> bool:
        return self.reply is not None


class Outbox:
    """
    Attributes:
        pending: Any thread or finaliser may append to it.
        frames: How many have been made.
    """

    def __init__(self, sock: socket.socket, max_message_nbytes: int) -> None:
        self._send, self._max_nbytes = sock.send, wire.HEADER.size + max_message_nbytes
        self._lock = threading.Lock()
        self.pending: list[wire.Request | Payload] = []
        self.frames = 0
        self._frame = bytearray()
        self._payload: Payload | None = None

    def is_empty(self) -> bool:
        return not (self.pending or self._frame or self._payload)

    def send(self) -> bool:
        """Send what the socket takes at once; True if that was everything."""
        frame, send = self._frame, self._send
        with self._lock:
            while frame or self._payload or self._take_pending():
                if frame:
                    any(map(frame.__delitem__, map(slice, map(send, [frame]))))
                elif self._payload and self._payload.advance(send):
                    self._payload = None
                if frame or self._payload:
                    return False
        return True

    def _take_pending(self) -> bool:
        """Make the next frame or payload the one that goes out; False if none waits."""
        pending = self.pending
        if not pending:
            return False
        batch = pending[:BATCH_LENGTH]
        if isinstance(batch[0], Payload):
            self._payload, pending[:1] = batch[0], ()
            return True
        if Payload in map(type, batch):
            del batch[list(map(type, batch)).index(Payload) :]
        while len(data := wire.frame(batch)) > self._max_nbytes and len(batch) > 1:
            del batch[len(batch) // 2 :]
        self._frame[:], pending[: len(batch)] = data, ()
        self.frames += 1
        return True


class Inbox:
    """
    Args:
        on_news: Gets each reply that answers no question.

    Attributes:
        promises: By the id of a question that has no reply yet.
        heard_s: When bytes last came.
    """

    def __init__(self, sock: socket.socket, on_news: Callable[[wire.Reply], None]):
        self._socket, self._on_news = sock, on_news
        self._lock = threading.Lock()
        self.promises: dict[int, Promise] = {}
        self.heard_s = time.monotonic()
        self._bytes = bytearray()
        self._incoming: tuple[Payload, wire.Answer] | None = None

    def is_empty(self) -> bool:
        return not (self._bytes or self._incoming)

    def receive(self) -> None:
        """Take in what has arrived. Raises what the socket does, or `EOFError`."""
        with self._lock:
            if self._bytes or self._incoming:
                self._digest()  # an interrupted thread may have left that undone
            if self._incoming:
                self._receive_payload(self._incoming[0])
            else:
                inbox, before = self._bytes, len(self._bytes)
                any(map(inbox.extend, map(self._socket.recv, [_RECEIVE_NBYTES])))
                if len(inbox) == before:
                    raise EOFError
            self.heard_s = time.monotonic()
            self._digest()

    def _receive_payload(self, payload: Payload) -> None:
        """Several parts at once, as the way back to here costs a fifth of each."""
        move = self._socket.recv_into
        is_done = payload.advance(move)
        with suppress(BlockingIOError):
            for _ in range(_PARTS_AT_ONCE):
                is_done = is_done or payload.advance(move)

    def _digest(self) -> None:
        """Act on every reply that is whole."""
        inbox, promises, start = self._bytes, self.promises, wire.HEADER.size
        if self._incoming and self._incoming[0].is_done():
            answer = self._incoming[1]
            promises[answer.id].reply, self._incoming = answer, None
            del promises[answer.id]
        while len(inbox) >= start:
            end = start + wire.HEADER.unpack_from(inbox)[0]
            if end > _MAX_REPLY_NBYTES:
                raise msgspec.DecodeError(f"a reply has {end:,} bytes")
            if end > len(inbox):
                return
            reply = wire.decode_reply(inbox[start:end])
            if isinstance(reply, (wire.Answer, wire.Failure)) and reply.id:
                self._fulfil(reply.id, reply, end)
                continue
            self._on_news(reply)
            del inbox[:end]

    def _fulfil(self, id: int, reply: wire.Answer | wire.Failure, end: int) -> None:
        inbox, promise = self._bytes, self.promises.get(id)
        if promise is None:
            raise msgspec.DecodeError("it answered what nobody asked")
        if promise.into is not None and isinstance(reply, wire.Answer):
            head = inbox[end : end + len(promise.into)]
            promise.into[: len(head)], end = head, end + len(head)
            if rest := promise.into[len(head) :]:
                self._incoming, inbox[:end] = (Payload(rest), reply), b""
                return
        promise.reply, inbox[:end] = reply, b""
        del self.promises[id]
