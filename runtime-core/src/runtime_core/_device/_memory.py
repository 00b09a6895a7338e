"""Allocations, and the cache that recycles them.

A device's queue is in order, so freed memory can be given out again at once: its new
user runs after its old one. Only returning it to the driver has to wait.
"""

from __future__ import annotations

import gc
import itertools
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from runtime_core._base._errors import DeviceLost, OutOfMemory
from runtime_core._device._bursts import NO_BURST
from runtime_core.backend import Driver, View

_MAX_CACHED_NBYTES = 1 << 30
_SMALLEST_NBYTES = 64
# Dropped imports are let go at the next wait. Only beyond these does one get forced.
_MAX_RETIRED_IMPORTS = 1024
_MAX_RETIRED_IMPORT_NBYTES = 64 << 20

_spaces = itertools.count(1)
# By DLPack device: devices that draw on one memory give up their caches together.
_neighbours: dict[tuple[int, int], list[Allocator]] = {}


def invent_address() -> int:
    """The start of a range that overlaps no real address and no other such range."""
    return next(_spaces) << 64


def size_class(nbytes: int) -> int:
    """Round up by at most an eighth, so that similar sizes share blocks."""
    if nbytes > _MAX_CACHED_NBYTES:
        return nbytes
    step = max(_SMALLEST_NBYTES, 1 << max(nbytes.bit_length() - 4, 0))
    return max(step, -(-nbytes // step) * step)


class Block(NamedTuple):
    """Memory from a driver, or from `owner`. Overlap is judged by `address`."""

    view: View
    address: int
    owner: Any = None


class Storage:
    """A block in use. It returns to its allocator when the last reference goes.

    Attributes:
        burst: The last that has written to it.
        serial: What that burst's was at the time.
    """

    __slots__ = ("__weakref__", "_allocator", "block", "burst", "serial")

    def __init__(self, allocator: Allocator, block: Block) -> None:
        self._allocator = allocator
        self.block = block
        self.burst, self.serial = NO_BURST, 0

    def __del__(self) -> None:
        self._allocator.release(self.block)


class Allocator:
    """One device's bounded cache of blocks.

    `release` can run inside any other code, from a finaliser, so nothing here takes a
    lock: blocks change hands only by `append` and `pop`, which are atomic.
    """

    def __init__(self, driver: Driver, device_name: str) -> None:
        self._driver, self._device_name = driver, device_name
        self._capacity = driver.capabilities.memory_nbytes or 2**56
        limit = min(_MAX_CACHED_NBYTES, self._capacity // 8)
        self.limit_nbytes = limit if driver.capabilities.reuse_memory else 0
        self.cached_nbytes = 0
        self._cache: dict[int, list[Block]] = {}
        # Blocks that queued work may still use, to be freed after the next wait.
        self.retired: list[Block] = []
        self._retired_import_nbytes = 0
        # Imported memory may be a file's, or another process's.
        self.has_imports = False
        self._must_free = False
        place = driver.capabilities.dlpack_device
        self._neighbours = _neighbours.setdefault(place, []) if place else []
        self._neighbours.append(self)

    def allocate(self, nbytes: int) -> Storage:
        """At least `nbytes`. Raises `OutOfMemory` only after emptying the cache."""
        # Rounding up a block that is never cached could only make it fail.
        is_cached = nbytes <= self.limit_nbytes
        return self.allocate_class(size_class(nbytes) if is_cached else nbytes)

    def allocate_class(self, nbytes: int) -> Storage:
        """Like `allocate`, for a size that `size_class` gave."""
        if self._must_free:
            self.wait_and_free()
        try:
            block: Block | None = self._cache[nbytes].pop()
        except (KeyError, IndexError):
            block = None
        if block is None:
            return Storage(self, self._new_block(nbytes))
        self.cached_nbytes -= nbytes
        if self._driver.on_reuse:
            self._driver.on_reuse(block.view.handle)
        return Storage(self, block)

    def adopt(self, address: int, nbytes: int, owner: object) -> Storage:
        """Memory that stays valid for as long as `owner` lives."""
        if self._must_free:
            self.wait_and_free()
        self.has_imports = True
        view = View(self._driver.adopt(address, nbytes), 0, nbytes, (nbytes,))
        return Storage(self, Block(view, address, owner))

    def hold(self, owner: object) -> Storage:
        """Keep `owner` until the first wait after the result has been dropped."""
        if self._must_free:
            self.wait_and_free()
        return Storage(self, Block(View(None, 0, 0, ()), 0, owner))

    def release(self, block: Block) -> None:
        """Take back a block. This never calls the driver."""
        nbytes = block.view.nbytes
        if block.owner is not None:
            self.retired.append(block)
            self._retired_import_nbytes += nbytes
            if (
                self._retired_import_nbytes > _MAX_RETIRED_IMPORT_NBYTES
                or len(self.retired) > _MAX_RETIRED_IMPORTS
            ):
                self._must_free = True
            return
        if nbytes > self.limit_nbytes:
            self.retired.append(block)
            self._must_free = True
            return
        if self.cached_nbytes + nbytes > self.limit_nbytes:
            self._retire_cache()
        self.cached_nbytes += nbytes
        self._cache.setdefault(nbytes, []).append(block)

    def wait_and_free(self) -> None:
        """Wait for the device, and return to it the blocks retired before that."""
        self._must_free, self._retired_import_nbytes = False, 0
        blocks = take_all(self.retired)
        has_imports = any(block.owner is not None for block in blocks)
        try:
            if has_imports or not self._driver.queues_frees:
                self._driver.wait()
        except BaseException:
            self.retired += blocks
            self._must_free = True
            raise
        for view, _, owner in blocks:
            if owner is None:
                self._driver.free(view.handle, view.nbytes)

    def _retire_cache(self) -> None:
        for nbytes, cached in list(self._cache.items()):
            blocks = take_all(cached)
            # Threads switch at calls, so none may lie inside the update.
            taken_nbytes = nbytes * len(blocks)
            self.cached_nbytes -= taken_nbytes
            self.retired += blocks
        self._must_free = True

    def reclaim(self) -> None:
        gc.collect()  # buffers in reference cycles
        for allocator in self._neighbours:
            allocator._retire_cache()
            if allocator.retired:
                # One that has failed is no reason for this one to fail.
                with nullcontext() if allocator is self else suppress(DeviceLost):
                    allocator.wait_and_free()

    def _new_block(self, nbytes: int) -> Block:
        driver = self._driver
        if nbytes > self._capacity:
            raise self._out_of_memory(nbytes, f", which has {self._capacity:,} in all")
        try:
            handle = driver.allocate(nbytes)
        except MemoryError:
            self.reclaim()
            try:
                handle = driver.allocate(nbytes)
            except MemoryError as error:
                cause = f": {error.message}" if isinstance(error, OutOfMemory) else ""
                raise self._out_of_memory(
                    nbytes, f", even with an empty cache{cause}"
                ) from None
        has_addresses = driver.capabilities.dlpack_device is not None
        address = driver.address(handle) if has_addresses else invent_address()
        return Block(View(handle, 0, nbytes, (nbytes,)), address)

    def _out_of_memory(self, nbytes: int, detail: str) -> OutOfMemory:
        return OutOfMemory(
            f"cannot allocate {nbytes:,} bytes on {self._device_name}{detail}",
            hint="use smaller buffers, or drop references to those you no longer need",
        )


def take_all(items: list[Any]) -> list[Any]:
    """Empty a list that other threads and finalisers use too."""
    taken = []
    try:
        while items:
            taken.append(items.pop())
    except IndexError:
        pass
    return taken
