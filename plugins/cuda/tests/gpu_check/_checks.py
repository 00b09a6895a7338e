"""The checks, each a command with a deadline."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from ._site import ROOT

_CASES = ROOT / "tests/conformance/src/runtime_core_conformance/cases"
_ON_DRIVER = "plugins/cuda/tests/on_driver"
_PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short"]
_ROWS = ["launch", "eager", "replay", "table", "saxpy", "softmax", "matmul"]
_IN_GROUPS = "test_kernels and not tall and not deep"
_SANITIZED = {
    "memcheck": "test_kernels or test_graphs or overlapping or fill",
    "racecheck": _IN_GROUPS,
    "synccheck": _IN_GROUPS,
}
_VERSIONS = """
import platform
from importlib.metadata import distributions
import runtime_core as rc

print(rc.device("cuda").capabilities.description, "- Python", platform.python_version())
for each in sorted(distributions(), key=lambda each: each.name):
    if each.name.startswith(("cuda-b", "nvidia-cuda", "torch", "cupy", "numpy")):
        print(each.name, each.version)
"""


class Outcome(NamedTuple):
    title: str
    verdict: Literal["passed", "missed its target", "FAILED", "OUT OF TIME", "not run"]
    seconds: float
    output: str


class Check(NamedTuple):
    title: str
    command: Sequence[str]

    def run(self, variables: Mapping[str, str], deadline: float) -> Outcome:
        """Run the command, and stop it when `time.monotonic()` reaches `deadline`."""
        if not shutil.which(self.command[0]):
            return Outcome(self.title, "not run", 0, f"there is no {self.command[0]}")
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                self.command,
                cwd=ROOT,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                status = process.wait(max(0, deadline - start))
            except subprocess.TimeoutExpired:
                status = None
            finally:
                _end(process)
            log.seek(0)
            seconds, output = time.monotonic() - start, log.read().strip()
        if status is None:
            return Outcome(self.title, "OUT OF TIME", seconds, output)
        if not status and "| MISSED" in output:
            return Outcome(self.title, "missed its target", seconds, output)
        return Outcome(self.title, "FAILED" if status else "passed", seconds, output)


def _end(process: subprocess.Popen[bytes]) -> None:
    # Send Ctrl-C first, which lets the conformance suite stop its own workers.
    for number in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(3)


def machine() -> list[Check]:
    smi = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv"]
    return [
        Check("The device", [sys.executable, "-c", _VERSIONS]),
        Check("The driver", smi),
    ]


def benchmarks() -> list[Check]:
    command = [sys.executable, "-m", "benchmarks", "--rounds=1"]
    return [Check(f"Benchmark: {r}", [*command, f"--only=cuda-{r}"]) for r in _ROWS]


def own_tests() -> Check:
    """The plugin's tests. They run alone, as one takes most of the card's memory."""
    return Check("The plugin's tests and assumptions", [*_PYTEST, "-rsP", _ON_DRIVER])


def concurrent(share: float) -> list[Check]:
    """The checks that can run in parallel, as they spend most time compiling."""
    suite = [sys.executable, "-m", "runtime_core", "conformance", "cuda"]
    areas = sorted(init.parent.name for init in _CASES.glob("*/__init__.py"))
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    return [
        *(
            Check(
                f"compute-sanitizer: {tool}",
                [*sanitizer, f"--tool={tool}", *_PYTEST, _ON_DRIVER, "-k", keywords],
            )
            for tool, keywords in _SANITIZED.items()
        ),
        *(
            Check(f"Conformance: {a}", [*suite, f"--area={a}", f"--sample={share}"])
            for a in areas
        ),
    ]
