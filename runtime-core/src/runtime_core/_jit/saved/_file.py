"""The file of a saved graph: a header, the manifest, and the held buffers' bytes."""

from __future__ import annotations

import mmap
import os
import shutil
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from runtime_core._errors import ArgumentError, FormatError

# As in PNG, a transfer that takes the file for text spoils these bytes.
MAGIC = b"\x89RCG\r\n\x1a\n"
FORMAT_VERSION = 1
MAX_MANIFEST_NBYTES = 256 << 20
# Small enough to be still in the cache when it is copied after its checksum.
CHUNK_NBYTES = 4 << 20

# The magic, the version, and the length and checksum of the manifest and of the data.
_FIELDS = struct.Struct("<8sIQIQI")
_HEADER = struct.Struct(f"<{_FIELDS.size}sI")
_ALIGNMENT = 64
_COPY_HINT = "copy the file again, as binary, or save the graph again"


def is_graph(start: bytes) -> bool:
    """Whether a file with these first bytes is, or once was, a saved graph."""
    return MAGIC.startswith(start[: len(MAGIC)]) or start[1:4] == MAGIC[1:4]


def padded(nbytes: int) -> int:
    """The bytes that a held buffer takes in the file."""
    return nbytes + -nbytes % _ALIGNMENT


def write_file(path: Path, manifest: bytes, held: Iterable[Iterable[Any]]) -> None:
    """`held` gives the chunks of each buffer. A failure leaves `path` as it was."""
    manifest = manifest.ljust(padded(_HEADER.size + len(manifest)) - _HEADER.size)
    with _replacing(path) as file:
        file.write(bytes(_HEADER.size) + manifest)
        start, checksum = file.tell(), 0
        for chunks in held:
            for chunk in chunks:
                file.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
            file.write(padding := bytes(-file.tell() % _ALIGNMENT))
            checksum = zlib.crc32(padding, checksum)
        parts = len(manifest), zlib.crc32(manifest), file.tell() - start, checksum
        fields = _FIELDS.pack(MAGIC, FORMAT_VERSION, *parts)
        file.seek(0)
        file.write(_HEADER.pack(fields, zlib.crc32(fields)))


def _require_plain(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise ArgumentError(
            f"{path} is a folder or a special file", hint="give the name of a file"
        )


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is whole and on the disk."""
    target = Path(os.path.realpath(path))
    _require_plain(path)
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


class MappedFile:
    """A file whose header and manifest are intact. Its data is checked as it is read.

    Raises:
        FormatError: It is foreign, truncated, altered or newer, or over a limit.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        _require_plain(path)
        with path.open("rb") as file:
            nbytes = os.fstat(file.fileno()).st_size
            fields = self._read_header(file.read(_HEADER.size))
            self.version, manifest_nbytes, checksum, self.data_nbytes = fields[:4]
            self._data_checksum = fields[4]
            self._position = _HEADER.size + manifest_nbytes
            self._check_length(nbytes, self._position + self.data_nbytes)
            if manifest_nbytes > MAX_MANIFEST_NBYTES:
                raise FormatError(
                    f"{path} has a manifest of {manifest_nbytes:,} bytes, over the "
                    f"limit of {MAX_MANIFEST_NBYTES:,}"
                )
            self._map = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_READ)
        self.manifest = self._map[_HEADER.size : self._position]
        if zlib.crc32(self.manifest) != checksum:
            raise self._altered("its manifest does not match its checksum")
        self._checksum = 0

    def chunks(self, nbytes: int) -> Iterator[tuple[int, memoryview]]:
        """The next held buffer: each chunk's offset in it, and its mapped bytes."""
        start, whole = self._position, memoryview(self._map)
        self._position += padded(nbytes)
        for offset in range(0, nbytes, CHUNK_NBYTES):
            first = start + offset
            chunk = whole[first : min(first + CHUNK_NBYTES, start + nbytes)]
            self._checksum = zlib.crc32(chunk, self._checksum)
            yield offset, chunk
            # Pages that have been read would count as this process's memory.
            excess = first % mmap.PAGESIZE
            with suppress(OSError):
                self._map.madvise(mmap.MADV_DONTNEED, first - excess, len(chunk))
        padding = whole[start + nbytes : self._position]
        self._checksum = zlib.crc32(padding, self._checksum)

    def check_data(self) -> None:
        """Raise unless the chunks, which have all been read, were as saved."""
        if self._checksum != self._data_checksum:
            raise self._altered("its buffers' bytes do not match their checksum")

    def _read_header(self, header: bytes) -> tuple[int, ...]:
        path = self._path
        if not header:
            raise FormatError(f"{path} is truncated: it is empty", hint=_COPY_HINT)
        if not is_graph(header):
            raise FormatError(
                f"{path} is not a saved graph, but a foreign file",
                hint="give a file that graph.save(…) wrote",
            )
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise self._altered("its first bytes differ, as after a copy as text")
        self._check_length(len(header), _HEADER.size)
        fields, checksum = _HEADER.unpack(header)
        if zlib.crc32(fields) != checksum:
            raise self._altered("its header does not match its checksum")
        _, version, *rest = _FIELDS.unpack(fields)
        if version > FORMAT_VERSION:
            raise FormatError(
                f"{path} is newer than this release: it has format version {version}, "
                f"and this reads up to {FORMAT_VERSION}",
                hint="upgrade runtime-core",
            )
        if version == 0:
            raise self._altered("there is no format version 0")
        return version, *rest

    def _check_length(self, found: int, wanted: int) -> None:
        if found < wanted:
            raise FormatError(
                f"{self._path} is truncated: it has {found:,} bytes, and needs "
                f"{wanted:,}",
                hint=_COPY_HINT,
            )
        if found > wanted:
            raise self._altered(f"{found - wanted:,} bytes follow its end")

    def _altered(self, sign: str) -> FormatError:
        return FormatError(f"{self._path} has been altered: {sign}", hint=_COPY_HINT)
