"""Which cores the pool uses, given OpenMP's binding and the user's affinity mask."""

import ctypes.util
import os

import pytest

CORES = sorted(os.sched_getaffinity(0))[:2] if hasattr(os, "sched_getaffinity") else []

SCRIPT = """
import ctypes, os, sys
import runtime_core as rc

def openmp():
    ctypes.CDLL("libgomp.so.1")

def choose(*cores):
    os.sched_setaffinity(0, cores)

def open_cpu():
    rc.device("cpu")

choose(*{cores})
A, B = {cores}
{steps}
own, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
dev = rc.device("cpu")
dev.zeros(1 << 22)
dev.event().wait(60)
pool = set(os.listdir("/proc/self/task")) - before
assert os.sched_getaffinity(0) == own
print(dev.capabilities.description.split()[-2])
print(*sorted(set().union(*(os.sched_getaffinity(int(task)) for task in pool))))
"""


@pytest.fixture
def pool(run_python, monkeypatch):
    """The pool's size, and the positions in `CORES` of its cores, after some steps."""
    if len(CORES) < 2:
        pytest.skip("needs two cores")
    if not ctypes.util.find_library("gomp"):
        pytest.skip("needs system package: libgomp")
    monkeypatch.delenv("RUNTIME_CORE_CPU_THREADS", raising=False)

    def run(steps, **variables):
        script = SCRIPT.format(cores=CORES, steps=steps)
        size, *cores = map(int, run_python(script, **variables).stdout.split())
        return size, [CORES.index(core) for core in cores]

    return run


@pytest.mark.parametrize("steps", ["openmp()", "open_cpu(); openmp()"])
@pytest.mark.parametrize(
    "variables", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}]
)
def test_openmps_binding_does_not_confine_the_pool(pool, steps, variables):
    assert pool(steps, **variables) == (2, [0, 1])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("choose(A)", (1, [0])),
        ("choose(A); openmp()", (1, [0])),
        ("choose(B); openmp()", (1, [1])),
        ("openmp(); choose(B)", (1, [1])),
        ("openmp(); open_cpu(); choose(B)", (2, [1])),
    ],
)
def test_the_users_mask_is_honoured(pool, steps, expected):
    assert pool(steps, OMP_PROC_BIND="true") == expected


def test_openmp_that_binds_nothing_changes_nothing(pool):
    assert pool("openmp(); choose(A)", OMP_PROC_BIND="false") == (1, [0])
