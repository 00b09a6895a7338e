"""Bare TCP sockets between two Python processes, on loopback."""

import multiprocessing
import platform
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from benchmarks.measurement import Measurement, WrongResult, time_calls
from benchmarks.workloads import Array

BULK_NBYTES = 10**9
COPY_NBYTES = 256 * 10**6
DELAY_S = 0.005
SMALL = bytes(range(64))


def version() -> str:
    return f"in Python {platform.python_version()}"


def bulk_input(nbytes: int = BULK_NBYTES) -> Array:
    return np.arange(nbytes // 4, dtype=np.int32)


def require_equal(found: Array, expected: Array) -> None:
    if not np.array_equal(found, expected):
        raise WrongResult("the data has changed on its way")


def _promptly(sock: socket.socket) -> socket.socket:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


class SlowLink:
    """Relays one connection to a port, with `DELAY_S` in each direction.

    Attributes:
        nbytes: What has passed, both ways.
    """

    def __init__(self, port: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.nbytes = self._listener.getsockname()[1], 0
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port: int) -> None:
        near = _promptly(self._listener.accept()[0])
        far = _promptly(socket.create_connection(("127.0.0.1", port)))
        threading.Thread(target=self._pass, args=[near, far], daemon=True).start()
        self._pass(far, near)

    def _pass(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.nbytes += len(data)
                time.sleep(DELAY_S)
                sink.sendall(data)


@contextmanager
def _connected(
    serve: Callable[[socket.socket], None], is_slow: bool = False
) -> Iterator[socket.socket]:
    listener = socket.create_server(("127.0.0.1", 0))
    other = multiprocessing.get_context("fork").Process(
        target=lambda: serve(_promptly(listener.accept()[0]))
    )
    other.start()
    port = listener.getsockname()[1]
    try:
        address = ("127.0.0.1", SlowLink(port).port if is_slow else port)
        yield _promptly(socket.create_connection(address))
    finally:
        other.kill()


def _echo(sock: socket.socket) -> None:
    while data := sock.recv(len(SMALL)):
        sock.sendall(data)


def round_trip(is_slow: bool = False) -> Measurement:
    with _connected(_echo, is_slow) as sock:

        def run() -> None:
            sock.sendall(SMALL)
            if sock.recv(len(SMALL)) != SMALL:
                raise WrongResult("the echo differs")

        return Measurement(time_calls(run)[0])


def slow_round_trip() -> Measurement:
    return round_trip(is_slow=True)


def _receive(sock: socket.socket, array: Array) -> Array:
    rest = array.data.cast("B")
    while rest:
        if not (count := sock.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return array


def upload(nbytes: int = BULK_NBYTES) -> Measurement:
    """Into memory that exists, as a buffer's does."""

    def take(sock: socket.socket) -> None:
        array = np.empty(nbytes // 4, np.int32)
        while True:
            sock.sendall(_receive(sock, array)[-1:].data)

    with _connected(take) as sock:
        host = bulk_input(nbytes)

        def run() -> None:
            sock.sendall(host.data)
            require_equal(_receive(sock, np.empty(1, np.int32)), host[-1:])

        return Measurement(time_calls(run)[0])


def copy() -> Measurement:
    return upload(COPY_NBYTES)


def download() -> Measurement:
    """Into a new array, as `numpy()` makes one."""

    def give(sock: socket.socket) -> None:
        array = bulk_input()
        while sock.recv(1):
            sock.sendall(array.data)

    with _connected(give) as sock:

        def run() -> Array:
            sock.sendall(b"?")
            return _receive(sock, np.empty(BULK_NBYTES // 4, np.int32))

        seconds = time_calls(run)[0]
        require_equal(run(), bulk_input())
        return Measurement(seconds)
