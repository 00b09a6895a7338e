"""Finding the line of the user's program that called the runtime."""

from __future__ import annotations

import sys

from runtime_core._base._errors import Location
from runtime_core._base._names import OWN_PACKAGES

_PASSED_OVER = tuple(f"{name}." for name in (*OWN_PACKAGES, "contextlib"))


def caller() -> Location:
    """The innermost line that is not the runtime's own."""
    frame = sys._getframe(1)
    # This runs for each recorded command, and under a tracer any call is slow. Our
    # context managers are entered through contextlib.
    while f"{frame.f_globals.get('__name__')}.".startswith(_PASSED_OVER) and (
        outer := frame.f_back
    ):
        frame = outer
    return Location(frame.f_code.co_filename, frame.f_lineno, -1)
