"""TLS as a tunnel, so that both sides always talk to a plain socket.

OpenSSL does not let one thread read a connection while another writes to it.
"""

from __future__ import annotations

import hashlib
import select
import socket
import ssl
import threading
from collections import defaultdict
from contextlib import suppress

PIN_PREFIX = "sha256:"
_BUFFER_NBYTES = 256 << 10


def pin_of(certificate: bytes) -> str:
    """The fingerprint of a certificate in DER form."""
    return PIN_PREFIX + hashlib.sha256(certificate).hexdigest()


def read_exactly(sock: socket.socket, nbytes: int) -> bytes:
    """From a blocking socket, and not a byte more."""
    data = b""
    while len(data) < nbytes:
        if not (part := sock.recv(nbytes - len(data))):
            raise ConnectionError("it closed the connection")
        data += part
    return data


def secure_client(
    sock: socket.socket, host: str | None, trust: list[str] | ssl.SSLContext
) -> ssl.SSLSocket:
    """Start TLS with a server whose certificate has a pin, or passes a context."""
    pins = trust if isinstance(trust, list) else None
    if isinstance(context := trust, list):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    secure = context.wrap_socket(sock, server_hostname=host)
    shown = pin_of(secure.getpeercert(True) or b"")
    if pins is not None and shown not in pins:
        secure.close()
        raise ssl.SSLError(0, f"its certificate, {shown}, is not pinned")
    return secure


def tunnel(secure: ssl.SSLSocket) -> tuple[socket.socket, ...]:
    """A plain socket that stands for `secure`, and then the sockets behind it."""
    plain, inner = socket.socketpair()
    secure.setblocking(False)
    inner.setblocking(False)
    name = "runtime-core TLS"
    threading.Thread(target=_pump, args=(secure, inner), name=name, daemon=True).start()
    return plain, inner, secure


class _Lane:
    """One direction of a tunnel."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._source, self._sink = source, sink
        self._buffer = memoryview(bytearray(_BUFFER_NBYTES))
        self._start = self._end = 0

    def advance(self) -> tuple[socket.socket, int] | None:
        """Move some bytes, or give the socket and the event to wait for."""
        is_empty = self._start == self._end
        end = self._source if is_empty else self._sink
        try:
            if is_empty:
                self._fill()
            while not is_empty and self._start < self._end:
                self._start += end.send(self._buffer[self._start : self._end])
        except ssl.SSLWantReadError:
            return end, select.POLLIN
        except ssl.SSLWantWriteError:
            return end, select.POLLOUT
        except BlockingIOError:
            return end, select.POLLIN if is_empty else select.POLLOUT
        return None

    def _fill(self) -> None:
        count = self._source.recv_into(self._buffer)
        if not count:
            raise EOFError
        self._start, self._end = 0, count
        # TLS gives 16 KiB at a time. The next fill meets any problem again.
        with suppress(OSError):
            while count >= 16 << 10 and self._end < _BUFFER_NBYTES:
                count = self._source.recv_into(self._buffer[self._end :])
                self._end += count


def _pump(secure: ssl.SSLSocket, inner: socket.socket) -> None:
    lanes = _Lane(secure, inner), _Lane(inner, secure)
    with secure, inner, suppress(OSError, EOFError):
        while True:
            waits = [wait for lane in lanes if (wait := lane.advance())]
            if len(waits) < len(lanes):
                continue
            wanted, poller = defaultdict[socket.socket, int](int), select.poll()
            for end, event in waits:
                wanted[end] |= event
            for end in (secure, inner):
                poller.register(end, wanted[end])
            if any(got & (select.POLLHUP | select.POLLERR) for _, got in poller.poll()):
                return
