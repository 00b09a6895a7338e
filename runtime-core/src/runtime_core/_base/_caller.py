"""Finding the line of the user's program that called the runtime."""

from __future__ import annotations

import sys

from runtime_core._base._errors import Location
from runtime_core._base._names import OWN_PACKAGES

_PASSED_OVER = tuple(f"{name}." for name in (*OWN_PACKAGES, "contextlib"))


def caller() -> Location:
    """The innermost line on the stack that is not in one of our own packages."""
    frame = sys._getframe(1)
    # This runs for each recorded command. It calls no helper, because calls are slow
    # while a recording traces them. contextlib is skipped as it enters our `with`
    # blocks.
    while f"{frame.f_globals.get('__name__')}.".startswith(_PASSED_OVER) and (
        outer := frame.f_back
    ):
        frame = outer
    # `Location(…)` would be one more call.
    return tuple.__new__(Location, (frame.f_code.co_filename, frame.f_lineno, -1))
