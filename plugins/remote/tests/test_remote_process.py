"""What a server inherits from its parent, and what is left when a session ends."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

import runtime_core as rc

SERVE = ["-m", "runtime_core", "serve", "--device=cpu", "--port=0"]


def serve_once(command, **options):
    with subprocess.Popen(command, stdout=-1, text=True, **options) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert rc.device(url).array([1, 2]).numpy().tolist() == [1, 2]
            server.terminate()
            assert server.wait(30) == 0
        finally:
            server.kill()


@pytest.mark.parametrize("kind", ["pipe", "socket", "terminal"])
def test_a_log_that_nobody_reads_stops_nothing(kind, cleanup):
    ends = {
        "pipe": os.pipe,
        "socket": lambda: [end.detach() for end in socket.socketpair()],
        "terminal": os.openpty,
    }[kind]()
    for end in ends:
        cleanup.callback(os.close, end)
    os.set_blocking(log := ends[1], False)
    with suppress(BlockingIOError):
        while True:
            os.write(log, bytes(4096))
    os.set_blocking(log, True)
    serve_once([sys.executable, *SERVE], stderr=log)
    assert os.get_blocking(log), "the mode is shared with other programs"


def test_a_server_starts_when_sigchld_is_ignored():
    script = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN);"
        "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    )
    serve_once([sys.executable, "-c", script, *SERVE])
