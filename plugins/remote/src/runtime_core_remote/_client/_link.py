"""A session's stream: batches go out, and replies find those who wait for them.

A thread that waits moves the bytes itself, as a hand-over costs about a round trip.
Ctrl-C may then strike at any call, and must not leave half a frame. So a count of moved
bytes is stored by the native code that gets it, and each step is committed by one
assignment, in which Python runs no signal handler.
"""

from __future__ import annotations

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import msgspec

from runtime_core import DeviceLost
from runtime_core_remote import _protocol as wire
from runtime_core_remote._client._connect import TIMEOUT_VARIABLE, Connection
from runtime_core_remote._spin import spin

_BATCH_LENGTH = 256
# How long requests gather, if no wait sends them sooner.
_LINGER_S = 0.001
_RECEIVE_NBYTES = 32 << 10
_MAX_REPLY_NBYTES = 1 << 28


class _Payload:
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


class Link:
    """Any thread may call any method. All raise `DeviceLost` once the link is."""

    def __init__(
        self, connection: Connection, on_report: Callable[[wire.Report], None]
    ) -> None:
        self._connection, self._on_report = connection, on_report
        self._socket = connection.sockets[0]
        self._socket.setblocking(False)
        self._slice_s = min(0.05, connection.timeout_s / 10)
        shorter_s = min(connection.timeout_s, connection.welcome.timeout_s)
        self._beat = wire.Beat(min(shorter_s / 4, 2.5))
        self._max_nbytes = wire.HEADER.size + connection.welcome.max_message_nbytes
        self._cause: DeviceLost | None = None

        self._sending = threading.Lock()
        self._pending: list[wire.Request | _Payload] = [self._beat]
        self._outbox = bytearray()
        self._outgoing: _Payload | None = None
        self._frames = 0

        self._receiving = threading.Lock()
        self._promises: dict[int, Promise] = {}
        self._inbox = bytearray()
        self._incoming: tuple[_Payload, wire.Answer] | None = None
        self._heard_s = time.monotonic()
        # One thread polls the socket, and then rings the bells of the others.
        self._poller: int | None = None
        self._bells: list[SimpleQueue[None]] = []

        self._alarm = SimpleQueue[None]()
        self._is_quiet = False
        self._alarm.put(None)
        name = f"runtime-core {connection.address}"
        threading.Thread(target=self._tend, name=name, daemon=True).start()

    def post(self, request: wire.Request) -> None:
        """Queue a request. This blocks only while the server is far behind."""
        if self._cause:
            self._raise()
        self.post_lightly(request)
        if len(self._pending) >= _BATCH_LENGTH:
            self._drive(lambda: len(self._pending) < _BATCH_LENGTH)

    def post_lightly(self, request: wire.Request) -> None:
        """Like `post`, but safe in a finaliser: it never blocks or raises."""
        self._pending.append(request)
        if self._is_quiet:
            self._alarm.put(None)
            self._is_quiet = False

    def post_with(self, request: wire.Request, data: memoryview) -> None:
        """Send a request and then `data`, from its own memory."""
        payload = _Payload(data)
        self._pending += (request, payload)
        self._drive(payload.is_done)

    def submit(self, question: Any) -> Promise:
        """Queue a question."""
        promise = self._promises[question.id] = Promise(None)
        self.post(question)
        return promise

    def wait(self, promise: Promise, timeout_s: float | None) -> bool:
        """False if time ran out before the reply came."""
        return self._drive(promise.is_done, timeout_s)

    def result(self, promise: Promise) -> Any:
        """Wait, and give the answer's value or raise the server's error."""
        self._drive(promise.is_done)
        reply: Any = promise.reply
        if type(reply) is wire.Failure:
            raise reply.problem.to_error()
        return reply.value

    def ask(self, question: Any, into: memoryview | None = None) -> Any:
        """Submit and wait. The bytes that follow the answer go to `into`."""
        if self._cause:
            self._raise()
        promise = self._promises[question.id] = Promise(into)
        self._pending.append(question)
        return self.result(promise)

    def is_lost(self) -> bool:
        """Never blocks."""
        if not self._cause:
            while self._receive(0, False, bool):
                pass
        return self._cause is not None

    def close(self) -> None:
        self._lose("it was closed")

    def disown(self) -> None:
        """In a forked child: give the link up, and leave it to the parent."""
        self._cause = self._cause or DeviceLost(
            f"the session with {self._connection.address} belongs to the process from "
            "which this one was forked",
            hint="open the device again with rc.device(…)",
        )
        for each in self._connection.sockets:
            each.close()

    def _raise(self) -> None:
        assert self._cause
        raise DeviceLost(self._cause.message, hint=self._cause.hint)

    def _lose(self, cause: object, hint: str | None = None) -> None:
        self._cause = self._cause or DeviceLost(
            f"the session with {self._connection.address} is lost: {cause}",
            hint=f"{hint}; " * bool(hint) + "rc.device(…) opens a fresh session",
        )
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes all who poll it
        self._alarm.put(None)

    def _tend(self) -> None:
        """Send what nobody waits for, and exchange beats."""
        beat_s = time.monotonic()
        with suppress(DeviceLost):
            while not self.is_lost():
                with suppress(Empty):
                    self._alarm.get(timeout=self._beat.interval_s)
                    self._linger()
                self._is_quiet = True
                if time.monotonic() - beat_s >= self._beat.interval_s:
                    self._pending.append(self._beat)
                    beat_s = time.monotonic()
                self._drive(
                    lambda: not (self._pending or self._outbox or self._outgoing)
                )
        self._socket.close()

    def _linger(self) -> None:
        """Stay out of the way while other threads send frames, which take all along."""
        frames = None
        while frames != self._frames:
            frames = self._frames
            time.sleep(_LINGER_S)

    def _drive(self, is_done: Callable[[], bool], timeout_s: Any = None) -> bool:
        """Send and receive until `is_done`; False if time ran out first."""
        deadline_s = None if timeout_s is None else time.monotonic() + timeout_s
        wait_s = self._slice_s
        while not is_done():
            if self._cause:
                self._raise()
            if not wait_s:
                return False
            if deadline_s is not None:
                wait_s = max(0, min(wait_s, deadline_s - time.monotonic()))
            self._receive(wait_s, not self._send(), is_done)
        return True

    def _send(self) -> bool:
        """Send what the socket takes at once; True if that was everything."""
        outbox, send = self._outbox, self._socket.send
        with self._sending:
            try:
                while outbox or self._outgoing or self._take_pending():
                    if outbox:
                        any(map(outbox.__delitem__, map(slice, map(send, [outbox]))))
                    elif self._outgoing and self._outgoing.advance(send):
                        self._outgoing = None
                    if outbox or self._outgoing:
                        return False
            except BlockingIOError:
                return False
            except ConnectionError as error:
                self._read()  # the server may have said why
                self._lose(error)
            except OSError as error:
                self._lose_by(error)
        return True

    def _take_pending(self) -> bool:
        """Make the next frame or payload the one that goes out; False if none waits."""
        pending = self._pending
        if not pending:
            return False
        batch = pending[:_BATCH_LENGTH]
        if isinstance(batch[0], _Payload):
            self._outgoing, pending[:1] = batch[0], ()
            return True
        if _Payload in map(type, batch):
            del batch[list(map(type, batch)).index(_Payload) :]
        while len(data := wire.frame(batch)) > self._max_nbytes and len(batch) > 1:
            del batch[len(batch) // 2 :]
        self._outbox[:], pending[: len(batch)] = data, ()
        self._frames += 1
        return True

    def _lose_by(self, error: OSError) -> None:
        # A signal handler's TimeoutError is no failure of the socket.
        if error.errno is None:
            raise error
        self._lose(error)

    def _receive(
        self, wait_s: float, is_blocked: bool, is_done: Callable[[], bool]
    ) -> bool:
        """Wait for bytes, or for room if `is_blocked`. True if this read any."""
        me, now_s = threading.get_ident(), time.monotonic()
        if self._poller is not None and self._poller != me:
            self._follow(wait_s, is_blocked, is_done)
            return False
        try:
            self._poller = me
            if is_done() or self._cause:
                return False
            events = select.POLLIN | select.POLLOUT * is_blocked
            if self._poll(events, wait_s) & ~select.POLLOUT or self._inbox:
                if self._read():
                    return True
            timeout_s = self._connection.timeout_s
            if now_s - self._heard_s > timeout_s - 2 * self._slice_s:
                self._lose(
                    f"the server has been silent for {timeout_s:g} s",
                    f"{TIMEOUT_VARIABLE} sets that time",
                )
            return False
        finally:
            self._poller = None
            while self._bells:
                with suppress(IndexError):
                    self._bells.pop().put(None)

    def _follow(
        self, wait_s: float, is_blocked: bool, is_done: Callable[[], bool]
    ) -> None:
        if is_blocked:
            self._poll(select.POLLOUT, wait_s)
        elif wait_s:
            self._bells.append(bell := SimpleQueue[None]())
            if self._poller is not None and not is_done():
                with suppress(Empty):
                    bell.get(timeout=wait_s)

    def _poll(self, events: int, wait_s: float) -> int:
        if (descriptor := self._socket.fileno()) < 0:
            return 0
        poller = select.poll()
        poller.register(descriptor, events)
        ready = (wait_s and spin(poller)) or poller.poll(wait_s * 1000)
        return ready[0][1] if ready else 0

    def _read(self) -> bool:
        """Take in what has arrived; False if that is nothing."""
        with self._receiving:
            try:
                if self._inbox or self._incoming:
                    self._digest()  # an interrupted thread may have left that undone
                if self._incoming:
                    self._incoming[0].advance(self._socket.recv_into)
                else:
                    inbox, before = self._inbox, len(self._inbox)
                    any(map(inbox.extend, map(self._socket.recv, [_RECEIVE_NBYTES])))
                    if len(inbox) == before:
                        raise EOFError
                self._heard_s = time.monotonic()
                self._digest()
                return True
            except BlockingIOError:
                pass
            except EOFError:
                self._lose("the server has closed the connection")
            except OSError as error:
                self._lose_by(error)
            except msgspec.DecodeError as error:
                self._lose(f"the server has broken the protocol: {error}")
            return False

    def _digest(self) -> None:
        """Act on every reply that is whole."""
        inbox, promises, start = self._inbox, self._promises, wire.HEADER.size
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
            if isinstance(reply, wire.Report):
                self._on_report(reply)
            elif isinstance(reply, wire.Failure):
                self._lose(reply.problem.message, reply.problem.hint)
            del inbox[:end]

    def _fulfil(self, id: int, reply: wire.Answer | wire.Failure, end: int) -> None:
        inbox, promise = self._inbox, self._promises.get(id)
        if promise is None:
            raise msgspec.DecodeError("it answered what nobody asked")
        if promise.into is not None and isinstance(reply, wire.Answer):
            head = inbox[end : end + len(promise.into)]
            promise.into[: len(head)], end = head, end + len(head)
            if rest := promise.into[len(head) :]:
                self._incoming, inbox[:end] = (_Payload(rest), reply), b""
                return
        promise.reply, inbox[:end] = reply, b""
        del self._promises[id]
