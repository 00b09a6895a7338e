"""How much of the machine this process may use."""

from __future__ import annotations

import math
import os
from pathlib import Path

from runtime_core import ArgumentError

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """The numbers in some cgroup files; none if a file is absent or says "max"."""
    try:
        words = [
            word for name in names for word in (_CGROUP / name).read_text().split()
        ]
        return [int(word) for word in words]
    except (OSError, ValueError):
        return []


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
    match _cgroup_numbers("cpu.max") or _cgroup_numbers(
        "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    ):
        case [quota, period] if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def usable_memory_nbytes() -> int:
    """Physical memory, or a container's limit if that is lower."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _cgroup_numbers("memory.max") + _cgroup_numbers(
        "memory/memory.limit_in_bytes"
    )
    return min([physical, *limits])
