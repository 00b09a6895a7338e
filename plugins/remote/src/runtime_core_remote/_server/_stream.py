"""A worker's connection to its client. The worker ends when the client is gone."""

from __future__ import annotations

import fcntl
import os
import select
import socket
import sys
import termios
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from runtime_core_remote import _protocol as wire
from runtime_core_remote._platform import spin
from runtime_core_remote._server._log import Log
from runtime_core_remote._server._problems import describe
from runtime_core_remote._server._settings import Settings
from runtime_core_remote._tls import finish_tunnels

_SHORTEST_BEAT_S, _LONGEST_BEAT_S = 0.02, 0.5
# With this much unread, a client may be silent only because the socket is full.
_BACKLOG_NBYTES = 16 << 10
# The pause before closing, which could discard a last message that is still unread.
_PARTING_S = 0.5
_RECEIVE_NBYTES = 64 << 10
_HUNG_UP = getattr(select, "POLLRDHUP", 0)


class Stream:
    """Only the session's thread receives. Any thread may send."""

    def __init__(self, sock: socket.socket, settings: Settings, log: Log) -> None:
        sock.setblocking(True)
        self._socket, self._settings, self._log = sock, settings, log
        self._received = memoryview(b"")
        self._sending, self._ending = threading.Lock(), threading.Lock()
        self._beat_s = _SHORTEST_BEAT_S
        self._reads, self._heard_s = 0, time.monotonic()
        self._poller = select.poll()
        self._poller.register(sock, select.POLLIN)

    def receive(self) -> list[wire.Request]:
        """The requests of the next frame."""
        (nbytes,) = wire.HEADER.unpack(self._read(wire.HEADER.size))
        wire.require_within(
            nbytes, self._settings.max_message, "a frame", "--max-message"
        )
        return wire.decode_requests(self._read(nbytes))

    def read_into(self, data: memoryview) -> None:
        count = min(len(data), len(self._received))
        data[:count], self._received = self._received[:count], self._received[count:]
        while data := data[count:]:
            if not (count := self._socket.recv_into(data)):
                raise EOFError
            self._reads += 1

    def _read(self, nbytes: int) -> memoryview:
        if not self._received:
            spin(self._poller)
            self._received = memoryview(self._socket.recv(_RECEIVE_NBYTES))
            self._reads += 1
        if nbytes > len(self._received):
            self.read_into(data := memoryview(bytearray(nbytes)))
        else:
            data, self._received = self._received[:nbytes], self._received[nbytes:]
        return data

    def send(self, reply: wire.Reply, payload: Iterable[memoryview] = ()) -> None:
        """Send a reply, and then its payload. Large parts are not copied."""
        head = wire.frame(reply)
        with self._sending:
            try:
                for part in payload:
                    if len(part) <= _BACKLOG_NBYTES:
                        self._socket.sendall(head + part)
                    else:
                        self._socket.sendall(head)
                        self._socket.sendall(part)
                    head = b""
                if head:
                    self._socket.sendall(head)
            except Exception as error:
                # Any further message would be taken for the rest of the payload.
                self._end(_cause(error))

    def beat_every(self, interval_s: float) -> None:
        self._beat_s = min(max(interval_s, _SHORTEST_BEAT_S), _LONGEST_BEAT_S)

    def silence_s(self) -> float:
        """For how long the client has shown no sign of life."""
        return time.monotonic() - self._heard_s

    def fail(self, error: Exception) -> NoReturn:
        """End the session, and tell the client why."""
        if isinstance(error, EOFError | ConnectionError):
            self._end(_cause(error))
        self._say_ended(_cause(error))
        with suppress(OSError):
            if self._sending.acquire(timeout=_PARTING_S):
                failure = wire.frame(wire.Failure(None, describe(error)))
                self._socket.send(failure, socket.MSG_DONTWAIT)
                time.sleep(_PARTING_S)
        self._end(_cause(error))

    def watch(self, parent: int, connection: socket.socket) -> NoReturn:
        """Send beats, and end the process once the client has gone, even in a kernel.

        `connection` is the TCP socket. With TLS it must be watched too, because the
        tunnel's plain socket closes only after all of its bytes have been read.
        """
        hangup, room = select.poll(), select.poll()
        for each in (self._socket, connection):
            with suppress(ValueError):  # a tunnel may have closed it already
                hangup.register(each, _HUNG_UP)
        room.register(self._socket, select.POLLOUT)
        limit_s = self._settings.client_timeout
        beat = wire.frame(wire.Alive())
        progress = None
        while not hangup.poll(1000 * self._beat_s):
            if os.getppid() != parent:
                self._end("the server has gone")
            unread = self._unread_nbytes()
            if progress != (self._reads, unread) or unread >= _BACKLOG_NBYTES:
                progress, self._heard_s = (self._reads, unread), time.monotonic()
            elif self.silence_s() > limit_s:
                self.fail(
                    TimeoutError(
                        f"the client was silent past the server's limit "
                        f"(--client-timeout) of {limit_s:g} s"
                    )
                )
            if self._sending.acquire(blocking=False):
                with suppress(OSError):
                    if room.poll(0):
                        self._socket.sendall(beat)
                self._sending.release()
        self._end(_cause(EOFError()))

    def _unread_nbytes(self) -> int:
        count = fcntl.ioctl(self._socket, termios.FIONREAD, bytes(4))
        return int.from_bytes(count, sys.byteorder)

    def _say_ended(self, cause: str) -> None:
        if self._ending.acquire(blocking=False):
            self._log.write(f"ended: {cause}")

    def _end(self, cause: str) -> NoReturn:
        self._say_ended(cause)
        try:
            finish_tunnels()
        finally:
            os._exit(0)


def _cause(error: Exception) -> str:
    has_left = isinstance(error, EOFError | ConnectionError)
    return "the client has left" if has_left else describe(error).message
