"""Finds the process's cores when OpenMP has bound the calling thread to a few.

OpenMP's binding overwrites the thread's affinity mask, and new threads inherit it. But
OpenMP made its list of *places* from the mask that it found, so that list still shows
which cores the user allowed.
"""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

_VARIABLES = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"
# Matches the OpenMP runtimes of GNU, Intel and LLVM in /proc/self/maps. Wheels add a
# hash to the names of the copies that they bundle.
_RUNTIME = re.compile(rb" (/.*/lib[gi]?omp5?(?:-\w+)?\.so[.\d]*)$", re.MULTILINE)


def unbound_cores() -> list[int]:
    """The cores that the thread would have without OpenMP's binding.

    The list is empty if no environment variable asks for a binding. Otherwise its first
    core is one that OpenMP has bound the thread to, or will when it is loaded.
    """
    if not hasattr(os, "sched_getaffinity") or not any(map(os.getenv, _VARIABLES)):
        return []
    own = os.sched_getaffinity(0)
    cores = set(own)
    with suppress(OSError):
        for path in set(_RUNTIME.findall(Path("/proc/self/maps").read_bytes())):
            places = _places(os.fsdecode(path))
            # OpenMP binds the main thread to the first place. Any other mask was set
            # later by the user, and is respected.
            if own in places[:1]:
                cores.update(*places)
        # Intel's and LLVM's runtimes bind the first thread that calls them. Undo that.
        if os.sched_getaffinity(0) != own:
            os.sched_setaffinity(0, own)
    return [*sorted(own), *sorted(cores - own)]


def _places(path: str) -> list[set[int]]:
    """The sets of cores that a loaded runtime binds threads to, main thread first."""
    places = []
    with suppress(OSError, AttributeError):
        runtime = ctypes.CDLL(path, os.RTLD_NOLOAD)
        count = runtime.omp_get_num_places() if runtime.omp_get_proc_bind() else 0
        for place in range(count):
            cores = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, cores)
            places.append(set(cores))
    return places
