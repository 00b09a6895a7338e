"""TLS as a tunnel, so that both sides always talk to a plain socket.

OpenSSL does not let one thread read a connection while another writes to it.
"""

from __future__ import annotations

import codecs
import hashlib
import os
import socket
import ssl
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from runtime_core_remote._platform import HUNG_UP, READABLE, WRITABLE, new_poller

PIN_PREFIX = "sha256:"
_BUFFER_NBYTES = 256 << 10
_MAX_PEM_NBYTES = 16 << 20
# Once its user has closed it, a tunnel waits this long for the other end to take more.
_LINGER_S = 5

# By the plain socket of each tunnel.
_pumps = WeakKeyDictionary[socket.socket, threading.Thread]()


def pin_of(certificate: bytes) -> str:
    """The fingerprint of a certificate in DER form."""
    return PIN_PREFIX + hashlib.sha256(certificate).hexdigest()


def require_pem(path: str | os.PathLike[str], label: str) -> None:
    """Raises `ValueError` with the causes that OpenSSL does not name."""
    try:
        if Path(path).is_fifo():
            return  # it can be read only once, and OpenSSL must do that
        with open(path, "rb") as file:
            data = file.read(_MAX_PEM_NBYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (
        b"-\0B\0E\0G\0I\0N\0" in data
    ):
        raise ValueError("it is UTF-16, and must be saved as ASCII or UTF-8")
    if len(data) > _MAX_PEM_NBYTES:
        raise ValueError(f"it is over the limit of {_MAX_PEM_NBYTES:,} bytes")
    if f"{label}-----".encode() not in data:
        raise ValueError(f"it has no {label.lower()} in PEM form")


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
    pump = threading.Thread(target=_pump, args=(secure, inner), name=name, daemon=True)
    pump.start()
    _pumps[plain] = pump
    return plain, inner, secure


def finish_tunnels() -> None:
    """Close all, and let them deliver what they hold. An exit would discard that."""
    pumps, deadline_s = list(_pumps.items()), time.monotonic() + _LINGER_S
    for plain, _ in pumps:
        with suppress(OSError):
            plain.shutdown(socket.SHUT_RDWR)
    for _, pump in pumps:
        pump.join(max(0, deadline_s - time.monotonic()))


class _Lane:
    """One direction of a tunnel.

    Attributes:
        has_ended: Whether all that its source will ever give has been passed on.
    """

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._source, self._sink = source, sink
        self._buffer = memoryview(bytearray(_BUFFER_NBYTES))
        self._start = self._end = 0
        self.has_ended = False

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
            return end, READABLE
        except ssl.SSLWantWriteError:
            return end, WRITABLE
        except BlockingIOError:
            return end, READABLE if is_empty else WRITABLE
        except (OSError, EOFError):
            # What a closed sink cannot take is dropped, so that the source can go on.
            self._start, self.has_ended = self._end, is_empty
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
    with secure, inner, suppress(OSError):
        _relay(secure, inner)
        inner.close()
        # Closing with bytes unread resets the connection, and discards the unsent ones.
        secure.shutdown(socket.SHUT_WR)
        deadline_s = time.monotonic() + _LINGER_S
        while (left_s := deadline_s - time.monotonic()) > 0:
            secure.settimeout(left_s)
            if not secure.recv(_BUFFER_NBYTES):
                return


def _relay(secure: ssl.SSLSocket, inner: socket.socket) -> None:
    """Returns when one end has closed, and all that it sent has been passed on."""
    lanes = _Lane(secure, inner), _Lane(inner, secure)
    closed: set[int] = set()
    while not any(lane.has_ended for lane in lanes):
        waits = [wait for lane in lanes if (wait := lane.advance())]
        if len(waits) < len(lanes):
            continue
        wanted, poller = defaultdict[socket.socket, int](int), new_poller()
        for end, event in waits:
            wanted[end] |= event
        for end in (secure, inner):
            # One that has hung up would wake every poll.
            if end.fileno() not in closed:
                poller.register(end, wanted[end])
        is_left = inner.fileno() in closed
        if len(closed) == 2 or not (
            events := poller.poll(1000 * _LINGER_S if is_left else None)
        ):
            return
        closed.update(descriptor for descriptor, got in events if got & HUNG_UP)
