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
    """Raise for a folder, a pipe or a device."""
    if path.exists() and not path.is_file():
        raise ArgumentError(
            f"{path} is a folder or a special file", hint="give the name of a file"
        )


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is whole and on the disk."""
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
        # The draft's name would mean nothing to the user.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
