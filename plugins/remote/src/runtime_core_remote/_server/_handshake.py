"""Checks a caller's token, without blocking and without decoding any message."""

from __future__ import annotations

import hmac
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE
from typing import TypeVar

from runtime_core import Error
from runtime_core_remote import _protocol as wire

_T = TypeVar("_T")
_TLS_HANDSHAKE = b"\x16"


def _retry(attempt: Callable[[], _T]) -> Generator[int, None, _T]:
    while True:
        try:
            return attempt()
        except (BlockingIOError, ssl.SSLWantReadError):
            yield EVENT_READ
        except ssl.SSLWantWriteError:
            yield EVENT_WRITE


def _explain_wrong(proof: bytes, token: str, nonce: bytes) -> Error:
    """Explain a wrong proof. Only a caller that has the token hears of a stray mark."""
    for mark in wire.BYTE_ORDER_MARKS:
        token = token.removeprefix(mark)
    for mark in ("", *wire.BYTE_ORDER_MARKS):
        if hmac.compare_digest(proof, wire.prove(mark + token, nonce)):
            whose = "client" if mark else "server"
            return Error(
                f"the {whose}'s token starts with a byte-order mark",
                hint="save the token's file as UTF-8 without a byte-order mark",
            )
    return Error(
        "the token is wrong",
        hint=f"give the server's token in {wire.TOKEN_VARIABLE}, or to connect() if "
        "you pass one there",
    )


class Caller:
    """A connection that has yet to prove that it has the token.

    Attributes:
        steps: The handshake. It yields each event that it waits for, ends once the
            proof is right, and raises `Error` or `OSError` to refuse the caller.
        ticket: The name of the caller's ticket, if it is another server. It has then
            proved nothing yet: the worker that issued the ticket checks it.
    """

    def __init__(
        self, sock: socket.socket, peer: str, token: str, tls: ssl.SSLContext | None
    ) -> None:
        self.socket, self.peer, self.since_s = sock, peer, time.monotonic()
        self.ticket: bytes | None = None
        self.steps = self._admit(token, tls)

    def refuse(self, message: str, hint: str | None = None) -> None:
        problem = wire.Problem("DeviceUnavailable", message, hint)
        with self.socket, suppress(OSError):
            self.socket.send(wire.frame(wire.Failure(None, problem)))

    def _admit(
        self, token: str, tls: ssl.SSLContext | None
    ) -> Generator[int, None, None]:
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        first = yield from _retry(lambda: self.socket.recv(1, socket.MSG_PEEK))
        if first == _TLS_HANDSHAKE:
            if not tls:
                raise Error("the client asked for TLS, and the server has none")
            self.socket = secure = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
            yield from _retry(secure.do_handshake)
        greeting = yield from self._read(wire.GREETING.size)
        magic, version = wire.GREETING.unpack(greeting)
        is_peer = (magic, version) == (wire.PEER_MAGIC, wire.VERSION)
        if is_peer and first != _TLS_HANDSHAKE:
            self.socket.sendall(wire.GREETING.pack(wire.HOST_MAGIC, wire.VERSION))
            self.ticket = yield from self._read(wire.TICKET_NAME.size)
            return
        if magic != wire.MAGIC:
            raise Error("the client does not speak this protocol")
        if tls and first != _TLS_HANDSHAKE:
            raise Error(
                "the server needs TLS",
                hint="set RUNTIME_CORE_REMOTE_TLS, or connect's tls if you pass that, "
                "to the pin that the server printed",
            )
        if version != wire.VERSION:
            raise Error(
                f"the server speaks protocol version {wire.VERSION}, and the client "
                f"{version}",
                hint="install the same release of runtime-core-remote on both machines",
            )
        nonce = secrets.token_bytes(32)
        self.socket.sendall(wire.frame(wire.Challenge(nonce)))
        proof = yield from self._read(wire.PROOF_NBYTES)
        if not hmac.compare_digest(proof, wire.prove(token, nonce)):
            raise _explain_wrong(proof, token, nonce)

    def _read(self, nbytes: int) -> Generator[int, None, bytes]:
        data = bytearray()
        while len(data) < nbytes:
            part = yield from _retry(partial(self.socket.recv, nbytes - len(data)))
            if not part:
                raise Error("the client left during the handshake")
            data += part
        return bytes(data)
