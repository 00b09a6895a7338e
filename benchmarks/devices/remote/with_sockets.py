"""Bare TCP sockets between two Python processes, on loopback."""

import multiprocessing
import platform
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from benchmarks.devices.remote.workloads import (
    BULK_NBYTES,
    COPY_NBYTES,
    SlowLink,
    bulk_input,
    without_delay,
)
from benchmarks.harness.measurement import (
    Array,
    Measurement,
    WrongResult,
    check_equal,
    time_calls,
)

SMALL = bytes(range(64))


def version() -> str:
    return f"in Python {platform.python_version()}"


@contextmanager
def _connected(
    serve: Callable[[socket.socket], None], is_slow: bool = False
) -> Iterator[socket.socket]:
    listener = socket.create_server(("127.0.0.1", 0))
    other = multiprocessing.get_context("fork").Process(
        target=lambda: serve(without_delay(listener.accept()[0]))
    )
    other.start()
    port = listener.getsockname()[1]
    try:
        address = ("127.0.0.1", SlowLink(port).port if is_slow else port)
        yield without_delay(socket.create_connection(address))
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
    """The receiver reuses its memory, as a server does for an existing buffer."""

    def take(sock: socket.socket) -> None:
        array = np.empty(nbytes // 4, np.int32)
        while True:
            sock.sendall(_receive(sock, array)[-1:].data)

    with _connected(take) as sock:
        host = bulk_input(nbytes)

        def run() -> None:
            sock.sendall(host.data)
            check_equal(_receive(sock, np.empty(1, np.int32)), host[-1:])

        return Measurement(time_calls(run)[0])


def copy() -> Measurement:
    return upload(COPY_NBYTES)


def download() -> Measurement:
    """Each download fills a new array, as `Buffer.numpy()` does."""

    def give(sock: socket.socket) -> None:
        array = bulk_input()
        while sock.recv(1):
            sock.sendall(array.data)

    with _connected(give) as sock:

        def run() -> Array:
            sock.sendall(b"?")
            return _receive(sock, np.empty(BULK_NBYTES // 4, np.int32))

        seconds = time_calls(run)[0]
        check_equal(run(), bulk_input())
        return Measurement(seconds)
