"""The server's log: one line for each event, whatever a client has put in it."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import NamedTuple

_MAX_LENGTH = 500


class Log(NamedTuple):
    token: str
    subject: str = "server"

    def about(self, subject: str) -> Log:
        return self._replace(subject=subject)

    def write(self, text: str) -> None:
        text = text.replace(self.token, "<token>")[:_MAX_LENGTH]
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = f"{moment} {self.subject}: {text}".encode("unicode_escape")
        # One write, so that the lines of several workers do not mix.
        with suppress(OSError):
            os.write(2, line + b"\n")
