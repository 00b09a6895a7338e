"""The server's log: one line for each event, whatever a client has put in it."""

from __future__ import annotations

import os
import select
import stat
import time
from contextlib import suppress
from typing import NamedTuple

_MAX_LENGTH = 500
_STDERR = 2


def unblock_stderr() -> None:
    """Make writes to a full pipe or a stopped terminal fail instead of blocking.

    This opens the file again, since changing the inherited one would affect the other
    programs that share it.
    """
    with suppress(OSError):
        if stat.S_ISFIFO(os.fstat(_STDERR).st_mode) or os.isatty(_STDERR):
            flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
            own = os.open(f"/proc/self/fd/{_STDERR}", flags)
            os.dup2(own, _STDERR)
            os.close(own)


class Log(NamedTuple):
    token: str
    subject: str = "server"

    def about(self, subject: str) -> Log:
        return self._replace(subject=subject)

    def write(self, text: str) -> None:
        """Write a line. If there is no room, drop it rather than stop serving."""
        text = text.replace(self.token, "<token>")[:_MAX_LENGTH]
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = f"{moment} {self.subject}: {text}".encode("unicode_escape")
        # `unblock_stderr` cannot reopen a socket or another user's pipe, so poll first.
        room = select.poll()
        room.register(_STDERR, select.POLLOUT)
        with suppress(OSError):
            if room.poll(0):
                # A pipe takes this much in one piece, so workers' lines do not mix.
                os.write(_STDERR, line[: select.PIPE_BUF - 1] + b"\n")
