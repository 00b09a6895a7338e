"""How much of the machine this process may use."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from runtime_core import ArgumentError

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MEMINFO = Path("/proc/meminfo")
_NO_LIMIT_NBYTES = 1 << 62


def _groups(controller: str) -> list[Path]:
    """The folders of this process's cgroup, and of each above it.

    `controller` is empty for the unified hierarchy.
    """
    own = PurePosixPath()
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
    return [_CGROUP / controller / group for group in (own, *own.parents)]


def _numbers(group: Path, *names: str) -> list[int]:
    return [int(word) for name in names for word in (group / name).read_text().split()]


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in some files of each cgroup, unless one is absent or says "max"."""
    for group in _groups(controller):
        with suppress(OSError, ValueError):
            yield _numbers(group, *names)


def _table(path: Path) -> dict[str, int]:
    """The figures of a file that has a name and a number on each line."""
    with suppress(OSError, ValueError):
        rows = map(str.split, path.read_text().splitlines())
        return {name.rstrip(":"): int(number) for name, number, *_ in rows}
    return {}


def usable_cores(affinity: Sequence[int] = ()) -> int:
    """`RUNTIME_CORE_CPU_THREADS`, else what affinity and a container's quota allow.

    An empty `affinity` stands for the calling thread's.
    """
    if chosen := os.environ.get("RUNTIME_CORE_CPU_THREADS"):
        if not chosen.strip().isdecimal() or not 1 <= int(chosen) <= 4096:
            raise ArgumentError(
                f"RUNTIME_CORE_CPU_THREADS is {chosen!r}",
                hint="set it to a number from 1 to 4096, or unset it",
            )
        return int(chosen)
    if hasattr(os, "sched_getaffinity"):
        cores = len(affinity or os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    for quota, period in (
        *_limits("", "cpu.max"),
        *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ):
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory_nbytes() -> int:
    """Physical memory, or a container's limit if that is lower."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([physical, *(limit for (limit,) in limits)])


def free_memory_nbytes() -> int:
    """How much more the process can use before the machine or a cgroup kills it."""
    machine = _table(_MEMINFO)
    swap = machine.get("SwapFree", 0) << 10
    memory = min(
        machine.get("MemAvailable", sys.maxsize) << 10,
        _room("", "memory.max", "memory.current"),
        _room("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
    )
    if not swap:
        return memory
    for limit, used in _limits("", "memory.swap.max", "memory.swap.current"):
        swap = min(swap, max(limit - used, 0))
    with_swap = "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"
    return min(memory + swap, _room("memory", *with_swap))


def _room(controller: str, limit_name: str, usage_name: str) -> int:
    """The least that any cgroup has left, once Linux has dropped its cached files."""
    prefix = "total_" if controller else ""
    caches = f"{prefix}active_file", f"{prefix}inactive_file", "slab_reclaimable"
    room = sys.maxsize
    for group in _groups(controller):
        with suppress(OSError, ValueError):
            (limit,) = _numbers(group, limit_name)
            # The first version writes "no limit" as a number, and its table is slow.
            if limit < _NO_LIMIT_NBYTES:
                (used,) = _numbers(group, usage_name)
                figures = _table(group / "memory.stat")
                room = min(room, limit - used + sum(figures.get(c, 0) for c in caches))
    return room
