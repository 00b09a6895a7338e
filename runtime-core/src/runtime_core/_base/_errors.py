"""The errors that the runtime raises, and source locations for them."""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence
from typing import Any, NamedTuple


def printable(text: str, keep: str = "") -> str:
    """Text that cannot steer a terminal: control characters but `keep` are escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


class Location(NamedTuple):
    """A place in a source file. Lines count from 1 and columns from 0.

    A column of -1 stands for the whole line.
    """

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{printable(self.file)}:{self.line}"

    def excerpt(self) -> str:
        """The source line with a caret under the column, or "" with no source."""
        # The name may come from a stored kernel, and reading a pipe would never end.
        if os.path.exists(self.file) and not os.path.isfile(self.file):
            return ""
        text = linecache.getline(self.file, self.line).rstrip()
        code = text.lstrip()
        if not code or self.column < 0:
            return code and f"    {code}"
        column = max(0, self.column - (len(text) - len(code)))
        return f"    {code}\n    {' ' * column}^"


class Inlined(Location):
    """A place in a helper. `calls` are the lines that lead there, innermost first."""

    calls: tuple[Location, ...]

    @staticmethod
    def of(location: Location, calls: Sequence[Location]) -> Location:
        if not calls:
            return location
        inlined = Inlined(*location)
        inlined.calls = tuple(Location(*call) for call in calls)
        return inlined

    def _replace(self, **changes: Any) -> Any:
        return Inlined.of(Location(*self)._replace(**changes), self.calls)

    def __repr__(self) -> str:
        return f"{super().__repr__()} from {self.calls}"


def calls_to(location: Location | None) -> tuple[Location, ...]:
    """The lines that lead to a place, if it is in a helper."""
    return location.calls if isinstance(location, Inlined) else ()


class Error(Exception):
    """The base of every error of the runtime.

    Attributes:
        message: The cause.
        location: The place in the user's source, where there is one.
        hint: A way forward, where there is one.
    """

    def __init__(
        self, message: str, *, at: Location | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = at
        self.hint = hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            lines = [f"{self.location}: {self.message}", self.location.excerpt()]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return printable("\n".join(filter(None, lines)), keep="\n\t")


class CompileError(Error, ValueError):
    """A kernel cannot be compiled."""


class ArgumentError(Error, TypeError, ValueError):
    """A call was refused, and nothing of it ran."""


class OutOfRange(ArgumentError, IndexError):
    """An index or a slice lies outside its buffer."""


class ExchangeError(ArgumentError, BufferError):
    """Memory cannot be shared through DLPack."""


class KernelFault(Error, RuntimeError):
    """A kernel indexed out of range or failed an assertion.

    Attributes:
        index: The offending index, or None for an assertion.
        shape: The shape of the indexed array, or None for an assertion.
    """

    index: tuple[int, ...] | None = None
    shape: tuple[int, ...] | None = None

    def __init__(
        self, message: str, *, at: Location | None = None, hint: str | None = None
    ) -> None:
        # In the message, the calls reach the host by any way that a fault can.
        message += "".join(f", called from {call}" for call in calls_to(at))
        super().__init__(message, at=at and Location(*at), hint=hint)


class CaptureError(Error, RuntimeError):
    """A jitted function did something that a replay could not repeat."""


class OutOfMemory(Error, MemoryError):
    """A device cannot supply an allocation."""


class DeviceUnavailable(Error, RuntimeError):
    """A device's plugin, driver or hardware is missing or broken."""


class DeviceLost(Error, RuntimeError):
    """A device has failed for good, and its buffers with it."""


class WaitTimeout(Error, TimeoutError):
    """A wait ran out of time. The work goes on."""


class FormatError(Error, ValueError):
    """Stored data is damaged, foreign or from a newer version."""


# Tracebacks then show the public name. Pickle looks a class up by it, so the private
# subclasses keep their own.
for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = "runtime_core"
