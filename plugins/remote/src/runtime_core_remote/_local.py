"""A server in a child process, for tests and measurements."""

from __future__ import annotations

import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from runtime_core import DeviceUnavailable
from runtime_core_remote._protocol import TOKEN_VARIABLE, read_token


class LocalServer(NamedTuple):
    url: str
    process: subprocess.Popen[str]
    log: Path


@contextmanager
def local_server(*flags: str, **variables: str) -> Iterator[LocalServer]:
    """Serve on a free port of loopback. If no token is set, one is meanwhile."""
    with ExitStack() as cleanup:
        if not read_token():
            os.environ[TOKEN_VARIABLE] = secrets.token_urlsafe()
            cleanup.callback(os.environ.pop, TOKEN_VARIABLE, None)
        log = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "log")
        with log.open("w") as errors:
            process = subprocess.Popen(
                [sys.executable, "-m", "runtime_core", "serve", "--port=0", *flags],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)
        assert process.stdout
        if not (url := re.search(r"remote://\S+", process.stdout.readline())):
            process.wait()
            raise DeviceUnavailable(f"no server started: {log.read_text().strip()}")
        yield LocalServer(url[0], process, log)
