"""Starting `runtime-core serve` in a child process."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO

from runtime_core import DeviceUnavailable


def start_server(
    flags: Sequence[str], variables: Mapping[str, str], log: IO[str] | None = None
) -> tuple[subprocess.Popen[str], str]:
    """Start a server on a free port, and return its process and its "host:port".

    Its standard input is a pipe, so that `--watch-stdin` can stop it.

    Args:
        log: A file for the server's log, open for reading too. Without one, the log
            goes to the process's `stdout`.

    Raises:
        DeviceUnavailable: The server ended at once. The message has all that it wrote.
    """
    process = subprocess.Popen(
        [sys.executable, "-m", "runtime_core", "serve", "--port=0", *flags],
        env={**os.environ, **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log or subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert process.stdout
    output = ""
    try:
        for line in process.stdout:
            if found := re.match(r"Serving .* at remote://(\S+)", line):
                return process, found[1]
            output += line
    except BaseException:
        process.kill()
        raise
    process.communicate()
    if log:
        log.seek(0)
        output += log.read()
    raise DeviceUnavailable(f"no server started: {output.strip()}")
