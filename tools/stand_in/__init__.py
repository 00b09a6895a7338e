"""A strict stand-in for `libcuda.so.1`, for tests on machines without a GPU.

`driver/` implements the driver's entry points, `translator/` turns a cubin's PTX into
C, and `machine/` runs the result. A violation is a call or a kernel that breaks one of
CUDA's rules. `README.md` says what the stand-in enforces.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections import Counter
from itertools import count, takewhile
from typing import TypedDict, Unpack

from . import _build

__all__ = ["Settings", "StandIn", "environment", "load"]


class Settings(TypedDict, total=False):
    """What the stand-in pretends to be.

    A setting that is left out comes from the parent process's environment, or else has
    the default that is given in parentheses.

    Attributes:
        seed: Decides the order of streams, graph nodes, blocks and threads (0).
        capability: The compute capability of every device ("9.0").
        devices: The number of devices (2). With 0, `cuInit` returns NO_DEVICE.
        peer_access: Whether a device can be given access to another's memory (True).
        driver_version: What `cuDriverGetVersion` reports (13000).
        memory_nbytes: Each device's memory (16 GiB). Only written pages use host
            memory.
        log: A file to which every process appends its violations (none).
    """

    seed: int
    capability: str
    devices: int
    peer_access: bool
    driver_version: int
    memory_nbytes: int
    log: str | os.PathLike[str]


class StandIn:
    """Lets a test observe and control the library that this process has loaded."""

    def __init__(self, path: str) -> None:
        self._library = library = ctypes.CDLL(path)
        library.stand_in_calls.restype = ctypes.c_char_p
        library.stand_in_live.restype = ctypes.c_char_p
        library.stand_in_violation.restype = ctypes.c_char_p
        library.stand_in_has.restype = ctypes.c_bool

    def calls(self) -> Counter[str]:
        """Count the calls of each entry point. Names have no `_v2` suffix."""
        return Counter(_counts(self._library.stand_in_calls()))

    def reset_calls(self) -> None:
        self._library.stand_in_reset_calls()

    def inject(self, name: str, code: int, after: int = 0) -> None:
        """Make an entry point fail once with `code`, after `after` successes.

        A sticky error, which CUDA never clears, makes later calls fail too.
        """
        if not self._library.stand_in_has(name.encode()):
            raise ValueError(f"the stand-in has no entry point named {name!r}")
        self._library.stand_in_inject(name.encode(), int(code), after)

    def live(self) -> dict[str, int]:
        """Count the objects of each kind that have been made and not destroyed."""
        return _counts(self._library.stand_in_live())

    def violations(self) -> list[str]:
        """Describe each violation so far, oldest first."""
        texts = map(self._library.stand_in_violation, count())
        return [text.decode(errors="replace") for text in takewhile(bool, texts)]


_loaded: StandIn | None = None


def environment(**settings: Unpack[Settings]) -> dict[str, str]:
    """Return the environment variables that make a child process use the stand-in."""
    variables = _variables(settings)
    folders = [str(_build.library().parent), os.environ.get("LD_LIBRARY_PATH")]
    return variables | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def load(**settings: Unpack[Settings]) -> StandIn:
    """Make the stand-in the driver of this process, but not of its children.

    Call it before the first driver call. Later calls give the same object, and their
    settings have no effect.
    """
    global _loaded
    if _loaded is None:
        variables = _variables(settings)
        before = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)  # the library reads them as it loads
        try:
            _loaded = StandIn(_inherited_library() or str(_build.library()))
        finally:
            for name in variables:
                del os.environ[name]
            os.environ.update(before)
    return _loaded


def _inherited_library() -> str | None:
    """Return the build that the parent process chose, even if it is outdated."""
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        if folder.startswith(str(_build.BUILD)):
            return os.path.join(folder, _build.SONAME)
    return None


def _variables(settings: Settings) -> dict[str, str]:
    return {f"STAND_IN_{name.upper()}": _text(name, v) for name, v in settings.items()}


def _text(name: str, value: object) -> str:
    if name not in Settings.__annotations__:
        known = ", ".join(Settings.__annotations__)
        raise TypeError(f"{name!r} is not a setting: use one of {known}")
    if name == "log":
        return os.path.abspath(str(value))
    if name == "capability":
        if not re.fullmatch(r"\d+\.\d", str(value)):
            raise ValueError(f"the capability {value!r} is not of the form '9.0'")
        return str(value).replace(".", "")
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{name} is {value!r}, not an integer from 0 up")
    return str(int(value))


def _counts(text: bytes) -> dict[str, int]:
    return {name: int(n) for name, n in map(str.split, text.decode().splitlines())}
