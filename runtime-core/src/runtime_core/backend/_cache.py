"""The compile cache on disk."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from runtime_core import ir

# Each shard is bounded on its own, so a write lists only a small folder.
_SHARDS = 256
_CHECKSUM_NBYTES = 32
_SUFFIX = ".entry"


def _folder() -> Path:
    if chosen := os.environ.get("RUNTIME_CORE_CACHE"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "runtime-core")


class DiskCache:
    """Compiled code by key, shared safely between processes.

    A damaged entry is rebuilt. A folder that cannot be read or written costs only time.

    Args:
        compiler: Names the compiler's version, its options and its target.
        sources: Folders of Python code that shapes the output. An edit there, or in
            the core's passes, starts a fresh set of entries.
        limit_nbytes: Beyond this, the entries used least recently are removed.
    """

    def __init__(
        self, compiler: str, sources: Iterable[Path] = (), limit_nbytes: int = 512 << 20
    ) -> None:
        self._shard_nbytes = limit_nbytes // _SHARDS
        self._prefix = hashlib.sha256(compiler.encode())
        for folder in (Path(ir.__file__).parent, *sources):
            for path in sorted(folder.rglob("*.py")):
                self._prefix.update(path.read_bytes())

    def get(self, key: str, build: Callable[[], bytes]) -> bytes:
        """The bytes stored under `key`, which `build` makes if there are none."""
        hasher = self._prefix.copy()
        hasher.update(key.encode())
        name = hasher.hexdigest()
        path = _folder() / name[:2] / (name[2:] + _SUFFIX)

        def checksum(payload: bytes) -> bytes:
            return hashlib.sha256(name.encode() + payload).digest()

        with suppress(OSError):
            entry = path.read_bytes()
            payload = entry[_CHECKSUM_NBYTES:]
            if entry[:_CHECKSUM_NBYTES] == checksum(payload):
                with suppress(OSError):
                    path.touch()
                return payload
        payload = build()
        with suppress(OSError):
            self._write(path, checksum(payload) + payload)
        return payload

    def _write(self, path: Path, entry: bytes) -> None:
        # The entries are machine code, so other users must not be able to write them.
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        draft = path.with_stem(f"{path.stem}-{os.getpid()}-{threading.get_ident()}")
        try:
            draft.write_bytes(entry)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        others = [(p.stat(), p) for p in path.parent.glob(f"*{_SUFFIX}") if p != path]
        total = len(entry)
        for status, other in sorted(others, key=lambda pair: -pair[0].st_mtime):
            total += status.st_size
            if total > self._shard_nbytes:
                other.unlink(missing_ok=True)
