"""Keeps pyopencl and PoCL working when their cache folders are not writable."""

from __future__ import annotations

import os
import sqlite3
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyopencl as cl

_VARIABLE = "POCL_CACHE_DIR"


def new_kernel(program: Any, name: str) -> Any:
    """Make a `cl.Kernel`, even if pyopencl cannot write to its cache database."""
    # Check first, because pyopencl prints a traceback if it fails to make the folder.
    if _can_write(_cache_home() / "pytools"):
        with suppress(OSError, sqlite3.Error):
            return cl.Kernel(program, name)
    # pyopencl reads PYOPENCL_NO_CACHE only on import, so set its internal switch. The
    # switch stays on, because the database cannot be opened later either.
    vars(cl)["_PYOPENCL_NO_CACHE"] = True
    return cl.Kernel(program, name)


@contextmanager
def folder_for_pocl() -> Iterator[None]:
    """Give PoCL a writable folder while it starts, if its usual one is not writable.

    PoCL compiles through files, and offers no device if it has no folder for them. It
    reads the variable only when it starts, so the variable is restored afterwards and
    child processes do not inherit it.
    """
    chosen = os.environ.get(_VARIABLE)
    usual = _cache_home() / "pocl" / "kcache" if chosen is None else Path(chosen)
    try:
        if not _can_write(usual):
            with suppress(OSError):
                os.environ[_VARIABLE] = _spare_folder()
        yield
    finally:
        if chosen is None:
            os.environ.pop(_VARIABLE, None)
        else:
            os.environ[_VARIABLE] = chosen


def _cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def _can_write(folder: Path) -> bool:
    """Return whether the folder is writable, or could be created."""
    nearest = next(filter(os.path.lexists, [folder, *folder.parents]), folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def _spare_folder() -> str:
    """Return a private folder for PoCL in the temporary folder.

    All processes of a user share it. A folder for each process would be left behind
    whenever a process is killed.
    """
    folder = Path(tempfile.gettempdir(), f"runtime-core-pocl-{os.geteuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    # PoCL loads machine code from the folder, so no other user may have access to it.
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
    if stat.S_ISDIR(status.st_mode) and is_private:
        return str(folder)
    return tempfile.mkdtemp(prefix=f"{folder.name}-")
