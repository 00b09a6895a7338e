"""Getting by when pyopencl and PoCL cannot write to their cache folders."""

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
    """A `cl.Kernel`, for which pyopencl stores a little Python code in a database."""
    # Trying in vain to make the folder would leave a traceback on standard error.
    if _can_write(_cache_home() / "pytools"):
        with suppress(OSError, sqlite3.Error):
            return cl.Kernel(program, name)
    # pyopencl reads PYOPENCL_NO_CACHE only on import. The switch stays on, as pyopencl
    # cannot open the database later.
    vars(cl)["_PYOPENCL_NO_CACHE"] = True
    return cl.Kernel(program, name)


@contextmanager
def folder_for_pocl() -> Iterator[None]:
    """PoCL compiles through files, and offers no device if it has no folder for them.

    It reads the variable once, when it starts, so child processes need not inherit it.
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
    """Whether the folder is writable, or could be made."""
    nearest = next(filter(os.path.lexists, [folder, *folder.parents]), folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def _spare_folder() -> str:
    """One for each user, as a process that is killed could not remove its own."""
    folder = Path(tempfile.gettempdir(), f"runtime-core-pocl-{os.geteuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    # PoCL loads machine code from it, so nobody else may have had a hand in it.
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
    if stat.S_ISDIR(status.st_mode) and is_private:
        return str(folder)
    return tempfile.mkdtemp(prefix=f"{folder.name}-")
