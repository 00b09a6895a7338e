"""Writing a user's file so that the old one stays until the new one is whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from runtime_core._base._errors import ArgumentError


def require_plain(path: Path) -> None:
    """Raise `ArgumentError` if `path` is a folder, a pipe or a device file."""
    if path.exists() and not path.is_file():
        raise ArgumentError(
            f"{path} is a folder or a special file", hint="give the name of a file"
        )


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` once it is complete and on disk."""
    target = Path(os.path.realpath(path))
    require_plain(path)
    draft = target.with_name(f".{os.urandom(8).hex()}.saving")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        # Report the user's path, and not the name of the temporary file.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
