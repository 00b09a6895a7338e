"""What a server inherits from its parent, and how a client's waits and sessions end."""

import gc
import os
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress

import pytest

import runtime_core as rc
from runtime_core_conformance.cases.kernels import poke
from runtime_core_remote import disconnect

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


def test_an_ended_session_leaves_little_in_the_client(server, relay_to):
    def use(url):
        x = rc.device(url).zeros(1, "i4")
        poke[1, 1](x, 1)
        with pytest.raises(rc.KernelFault):
            x.numpy()
        disconnect(url)

    urls = [relay_to(server).url for _ in range(11)]
    use(urls.pop())
    tracemalloc.start()
    try:
        for url in urls:
            use(url)
        gc.collect()
        own = tracemalloc.Filter(True, "*/runtime_core_remote/*")
        traces = tracemalloc.take_snapshot().filter_traces([own]).traces
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in traces) / len(urls) < 20_000


CLIENT = """if True:
    import atexit, signal, sys
    import numpy as np
    import runtime_core as rc
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dev = rc.device(sys.argv[1])
    x, large = dev.zeros(2, "i4"), dev.empty(64 << 20, "u1")
    spin = rc.kernel_from_source("def k(a):\\n print(7)\\n while a[0] == 0: a[1] += 1")
    spin[1, 1](x)
"""


@pytest.fixture
def interrupt(server, cleanup):
    """Run a script, press Ctrl-C after its first line, and give its status and log."""

    def run(script, url=server.url):
        command = [sys.executable, "-c", script, url]
        client = subprocess.Popen(command, stdout=-1, stderr=-1, text=True)
        cleanup.enter_context(client)
        cleanup.callback(client.kill)
        assert client.stdout.readline() == "\n"
        time.sleep(0.5)  # so that it is deep in its wait
        client.send_signal(signal.SIGINT)
        log = client.communicate(timeout=30)[1]
        return client.returncode, log

    return run


@pytest.mark.parametrize(
    "wait",
    [
        "x.numpy()",
        "dev.synchronize()",
        "dev.event().wait()",
        "large.copy_from(np.zeros(large.shape, 'u1'))",
        "[large[:9000].copy_from(np.zeros(9000, 'u1')) for _ in range(10**9)]",
        "[x.fill(0) for _ in range(10**9)]",
    ],
)
def test_ctrl_c_ends_a_client_that_waits_for_an_endless_kernel(interrupt, wait):
    status, log = interrupt(f"{CLIENT}    print(flush=True); {wait}")
    assert status == -signal.SIGINT
    assert log.count("Traceback") == 1, "only that of the user's own wait"
    assert log.endswith("KeyboardInterrupt\n")


def test_ctrl_c_ends_the_wait_for_printed_lines_at_exit(interrupt):
    assert interrupt(f"{CLIENT}    atexit.register(print, flush=True)") == (0, "")


def test_ctrl_c_ends_the_wait_for_a_silent_server(interrupt):
    script = """if True:
        import signal, sys, runtime_core_remote
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(flush=True)
        runtime_core_remote.connect(sys.argv[1], timeout_s=1000)
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        status, _ = interrupt(script, f"127.0.0.1:{silent.getsockname()[1]}")
    assert status == -signal.SIGINT


@pytest.mark.parametrize("line", ["pass", "print(7)"])
def test_a_fault_that_nobody_waited_for_is_shown_at_exit(server, run_python, line):
    script = f"""
        import sys, runtime_core as rc
        dev = rc.device(sys.argv[1])
        x = dev.zeros(1)
        rc.kernel_from_source("def k(a):\\n {line}\\n a[5] = 1")[1, 1](x)
        event = dev.event()
        while not event.done():
            pass
    """
    done = run_python(script, server.url)
    assert done.stdout == "7\n" * (line != "pass")
    assert "index 5" in done.stderr
    assert "Traceback" not in done.stderr
