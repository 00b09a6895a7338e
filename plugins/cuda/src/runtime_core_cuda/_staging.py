"""Copies to and from the host, through blocks of pinned memory.

Given ordinary memory, the driver would block during the copy and ignore Ctrl-C.
"""

from __future__ import annotations

import ctypes
import threading
from collections import deque

from cuda.bindings import driver as cu

from runtime_core_cuda._stream import Event, Stream

BLOCK_NBYTES = 2 << 20
UPLOAD_BLOCKS = 8
_ALIGNMENT = 64


class _Block:
    """A block of pinned memory, which is never freed.

    Attributes:
        idle: An event that is reached when the queue has finished with the block.
    """

    def __init__(self, stream: Stream, nbytes: int) -> None:
        self.idle = Event(stream)
        flags = cu.CU_MEMHOSTALLOC_PORTABLE
        self.address = int(stream.context.call(cu.cuMemHostAlloc, nbytes, flags))
        array = (ctypes.c_ubyte * nbytes).from_address(self.address)
        self.memory = memoryview(array).cast("B")


class Uploads:
    """Copies to the device through a ring of blocks, and waits only if it is full."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._lock = threading.RLock()
        # The last block of the ring is the one being filled.
        self._ring: deque[_Block] = deque()
        self._used_nbytes = BLOCK_NBYTES

    def copy(self, address: int, data: memoryview) -> None:
        """Queue a copy; `data` may change on return. The context must be current."""
        with self._lock:
            for start in range(0, len(data), BLOCK_NBYTES):
                part = data[start : start + BLOCK_NBYTES]
                if self._used_nbytes + len(part) > BLOCK_NBYTES:
                    self._advance()
                block, at = self._ring[-1], self._used_nbytes
                self._used_nbytes += len(part) + -len(part) % _ALIGNMENT
                block.memory[at : at + len(part)] = part
                self._stream.submit(
                    cu.cuMemcpyHtoDAsync, address + start, block.address + at, len(part)
                )

    def _advance(self) -> None:
        ring = self._ring
        if ring:
            self._stream.record(ring[-1].idle)
        if len(ring) < UPLOAD_BLOCKS:
            ring.append(_Block(self._stream, BLOCK_NBYTES))
        else:
            ring[0].idle.wait()
            ring.rotate(-1)
        self._used_nbytes = 0


class Downloads:
    """Copies to the host, reading one block while the device fills the next."""

    def __init__(self, stream: Stream, block_nbytes: int = BLOCK_NBYTES) -> None:
        self._stream, self._block_nbytes = stream, block_nbytes
        # Pinning memory may wait for the device, so the first block is made up front.
        self._spare = [_Block(stream, block_nbytes)]

    def copy(self, data: memoryview, address: int) -> None:
        """Copy after all earlier work, and block. The context must be current."""
        pending: deque[tuple[_Block, memoryview]] = deque()
        try:
            for start in range(0, len(data), self._block_nbytes):
                block, part = self._take(), data[start : start + self._block_nbytes]
                pending.append((block, part))
                self._stream.submit(
                    cu.cuMemcpyDtoHAsync, block.address, address + start, len(part)
                )
                self._stream.record(block.idle)
                if len(pending) > 1:
                    self._finish(pending)
            self._finish(pending)
        finally:
            # The blocks can be reused even after Ctrl-C, because the next copy into one
            # is queued behind the abandoned copy.
            self._spare += [block for block, _ in pending]

    def _take(self) -> _Block:
        try:
            return self._spare.pop()
        except IndexError:
            return _Block(self._stream, self._block_nbytes)

    def _finish(self, pending: deque[tuple[_Block, memoryview]]) -> None:
        block, part = pending[0]
        block.idle.wait()
        part[:] = block.memory[: len(part)]
        self._spare.append(pending.popleft()[0])
