"""How much of the machine this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from runtime_core import ArgumentError

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in some files of this process's cgroup, and of each above it.

    `controller` is empty for the unified hierarchy. A file that is absent or says
    "max" sets no limit.
    """
    own = PurePosixPath()
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):
            texts = [
                (_CGROUP / controller / group / name).read_text() for name in names
            ]
            yield [int(word) for text in texts for word in text.split()]


def usable_cores() -> int:
    """`RUNTIME_CORE_CPU_THREADS`, else what affinity and a container's quota allow."""
    if chosen := os.environ.get("RUNTIME_CORE_CPU_THREADS"):
        if not chosen.strip().isdecimal() or not 1 <= int(chosen) <= 4096:
            raise ArgumentError(
                f"RUNTIME_CORE_CPU_THREADS is {chosen!r}",
                hint="set it to a number from 1 to 4096, or unset it",
            )
        return int(chosen)
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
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
