"""A server in a child process, for tests and measurements."""

from __future__ import annotations

import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from runtime_core_remote._child import start_server
from runtime_core_remote._protocol import TOKEN_VARIABLE, read_token


class LocalServer(NamedTuple):
    url: str
    process: subprocess.Popen[str]
    log: Path


@contextmanager
def local_server(*flags: str, **variables: str) -> Iterator[LocalServer]:
    """Serve on a free loopback port. If no token is set, set one for the block."""
    with ExitStack() as cleanup:
        if not read_token():
            os.environ[TOKEN_VARIABLE] = secrets.token_urlsafe()
            cleanup.callback(os.environ.pop, TOKEN_VARIABLE, None)
        log = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "log")
        with log.open("w+", errors="replace") as file:
            process, address = start_server(flags, variables, file)
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)
        yield LocalServer(f"remote://{address}", process, log)
