"""A session's stream: batches go out, and replies find those who wait for them.

A thread that waits moves the bytes itself, as a hand-over costs about a round trip.
"""

from __future__ import annotations

import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import msgspec

from runtime_core import DeviceLost
from runtime_core_remote import _protocol as wire
from runtime_core_remote._client._boxes import (
    BATCH_LENGTH,
    Inbox,
    Outbox,
    Payload,
    Promise,
)
from runtime_core_remote._client._connect import TIMEOUT_VARIABLE, Connection
from runtime_core_remote._spin import spin

# How long requests gather, if no wait sends them sooner.
_LINGER_S = 0.001
_LONGEST_BEAT_S = 2.5


class Channel:
    """Any thread may call any method. All raise `DeviceLost` once the channel is."""

    def __init__(
        self,
        connection: Connection,
        on_report: Callable[[wire.Report | wire.Alert], None],
        on_damage: Callable[[], None],
    ) -> None:
        self._connection, self._on_report = connection, on_report
        self._on_damage = on_damage
        self._socket = connection.sockets[0]
        self._socket.setblocking(False)
        self._slice_s = min(0.05, connection.timeout_s / 10)
        shorter_s = min(connection.timeout_s, connection.welcome.timeout_s)
        self._beat = wire.Beat(min(shorter_s / 4, _LONGEST_BEAT_S))
        self._cause: DeviceLost | None = None

        self._outbox = Outbox(self._socket, connection.welcome.max_message_nbytes)
        self._inbox = Inbox(self._socket, self._on_news)
        self._pending, self._promises = self._outbox.pending, self._inbox.promises
        self._pending.append(self._beat)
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
        if len(self._pending) >= BATCH_LENGTH:
            self._catch_up()

    def post_lightly(self, request: wire.Request) -> None:
        """Like `post`, but safe in a finaliser: it never blocks or raises."""
        self._pending.append(request)
        if self._is_quiet:
            self._alarm.put(None)
            self._is_quiet = False

    def post_with(self, request: wire.Request, data: memoryview) -> None:
        """Send a request and then `data`, from its own memory."""
        payload = Payload(data)
        self._pending += (request, payload)
        self._drive(payload.is_done)

    @staticmethod
    def post_together(
        channels: Sequence[Channel], requests: Sequence[wire.Request]
    ) -> None:
        """Queue one request on each channel, in one step, and send them at once.

        All servers thus see such requests in one order, which is why none deadlocks.
        """
        for channel in channels:
            if channel._cause:
                channel._raise()
        try:
            any(map(list.append, [channel._pending for channel in channels], requests))
            for channel in channels:
                channel._send()
        finally:
            for channel in channels:
                if not channel._outbox.is_empty():
                    channel._alarm.put(None)
        for channel in channels:
            if len(channel._pending) >= BATCH_LENGTH:
                channel._catch_up()

    def expect(self, question: Any) -> Promise:
        """Call this before a question is posted."""
        promise = self._promises[question.id] = Promise(None)
        return promise

    def submit(self, question: Any) -> Promise:
        """Queue a question."""
        promise = self.expect(question)
        self.post(question)
        return promise

    def wait(self, is_done: Callable[[], bool], timeout_s: float | None) -> bool:
        """Take in replies until `is_done`. False if time ran out first."""
        return self._drive(is_done, timeout_s)

    def result(self, promise: Promise) -> Any:
        """Wait, and give the answer's value or raise the server's error."""
        self._drive(promise.is_done)
        reply: Any = promise.reply
        if type(reply) is wire.Failure:
            error = reply.problem.to_error()
            if isinstance(error, DeviceLost):
                self._on_damage()
            raise error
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
        """In a forked child: give the channel up, and leave it to the parent."""
        self._cause = self._cause or DeviceLost(
            f"the session with {self._connection.address} belongs to the process from "
            "which this one was forked",
            hint="open the device again with rc.device(…)",
        )
        for each in self._connection.sockets:
            each.close()

    def _catch_up(self) -> None:
        # Exit handlers run once the main thread counts as ended. Theirs are the last
        # requests, and the server may be held up by a kernel that never ends.
        if threading.current_thread().is_alive():
            self._drive(lambda: len(self._pending) < BATCH_LENGTH)

    def _raise(self) -> None:
        assert self._cause
        raise DeviceLost(self._cause.message, hint=self._cause.hint)

    def _lose(self, cause: object, hint: str | None = None) -> None:
        error = DeviceLost(
            f"the session with {self._connection.address} is lost: {cause}",
            hint=f"{hint}; " * bool(hint) + "rc.device(…) opens a fresh session",
        )
        # Threads switch at calls, so none may lie between the test and the assignment.
        if self._cause is None:
            self._cause = error
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes all who poll it
        self._alarm.put(None)

    def _tend(self) -> None:
        """Send what nobody waits for, and exchange beats."""
        beat_s = time.monotonic() + self._beat.interval_s
        with suppress(DeviceLost):
            while not self.is_lost():
                with suppress(Empty):
                    self._alarm.get(timeout=max(0, beat_s - time.monotonic()))
                    self._linger()
                self._is_quiet = True
                if time.monotonic() >= beat_s:
                    self._pending.append(self._beat)
                    beat_s = time.monotonic() + self._beat.interval_s
                self._drive(self._outbox.is_empty)
        self._socket.close()

    def _linger(self) -> None:
        """Stay out of the way while other threads send frames, which take all along."""
        frames = None
        while frames != self._outbox.frames:
            frames = self._outbox.frames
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
        try:
            return self._outbox.send()
        except BlockingIOError:
            return False
        except ConnectionError as error:
            self._read()  # the server may have said why
            self._lose(error)
        except OSError as error:
            self._lose_by(error)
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
            if (
                self._poll(events, wait_s) & ~select.POLLOUT
                or not self._inbox.is_empty()
            ):
                if self._read():
                    return True
            timeout_s = self._connection.timeout_s
            if now_s - self._inbox.heard_s > timeout_s - 2 * self._slice_s:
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
        try:
            self._inbox.receive()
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

    def _on_news(self, reply: wire.Reply) -> None:
        if isinstance(reply, wire.Report | wire.Alert):
            self._on_report(reply)
        elif isinstance(reply, wire.Failure):
            self._lose(reply.problem.message, reply.problem.hint)
