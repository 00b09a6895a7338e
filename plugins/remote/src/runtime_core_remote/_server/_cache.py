"""Keeps large uploads on disk under their SHA-256, for all sessions.

If the disk fails, the client just sends the data. The server hashes what it stores and
what it loads, so neither a false hash nor a corrupt file gives a session wrong bytes.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

_SUFFIX = ".upload"

Fill = Callable[[memoryview], object]


class ContentCache:
    """Both methods take `write`, which calls a `Fill` for each part of the view."""

    def __init__(self, folder: Path, limit_nbytes: int) -> None:
        self._folder, self._limit_nbytes = folder, limit_nbytes

    def recall(self, digest: bytes, nbytes: int, write: Callable[[Fill], None]) -> bool:
        """Fill a view from the cache. After False, its contents are unspecified."""
        path, hasher = self._folder / (digest.hex() + _SUFFIX), hashlib.sha256()

        def load(part: memoryview) -> None:
            file.readinto(part)
            hasher.update(part)

        with suppress(OSError), path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == nbytes:
                write(load)
                if hasher.digest() == digest:
                    os.utime(file.fileno())
                    return True
                path.unlink()
        return False

    def keep(self, nbytes: int, write: Callable[[Fill], None], receive: Fill) -> None:
        """Fill a view with `receive`, and store the same bytes in the cache."""
        draft, hasher = self._folder / f"draft-{os.getpid()}{_SUFFIX}", hashlib.sha256()

        file: BinaryIO | None

        def store(part: memoryview) -> None:
            nonlocal file
            receive(part)
            try:
                if file and file.write(part) == len(part):
                    hasher.update(part)
                    return
            except OSError:
                pass
            file = None

        with ExitStack() as cleanup:
            file = self._reserve(draft, nbytes, cleanup)
            write(store)
            # Another worker may have evicted the draft.
            with suppress(OSError):
                if file:
                    draft.replace(self._folder / (hasher.hexdigest() + _SUFFIX))
                else:
                    draft.unlink()

    def _reserve(self, draft: Path, nbytes: int, cleanup: ExitStack) -> BinaryIO | None:
        """Make room, and open a draft of the full size so that others count it too."""
        if nbytes > self._limit_nbytes:
            return None
        with suppress(OSError), (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._evict(self._limit_nbytes - nbytes)
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600)
            file = cleanup.enter_context(open(descriptor, "wb", 0))  # noqa: SIM115
            file.truncate(nbytes)
            return file
        return None

    def _evict(self, room_nbytes: int) -> None:
        entries = []
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            room_nbytes -= max(status.st_size, status.st_blksize)
            if room_nbytes < 0:
                path.unlink(missing_ok=True)
