"""Starts the process in which a contender has one turn."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import ROOT
from benchmarks.harness.measurement import Measurement, Missing
from benchmarks.harness.rows import Contender, Venv

# These would hold NumPy to older BLAS kernels, or change how our side runs.
NOT_INHERITED = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "RUNTIME_CORE_DEVICE",
    "RUNTIME_CORE_JIT",
)


class Failed(Exception):
    """The contender's process ended in an error."""


@dataclass(frozen=True)
class Launcher:
    pythons: Mapping[Venv, str]
    kernel_caches: Path | None = None
    """If given, each environment keeps its compiled kernels in a folder under this."""

    def __call__(self, contender: Contender) -> tuple[str, Measurement]:
        """Run `contender` in a new process; return its version and measurement."""
        python = shutil.which(self.pythons[contender.venv])
        if python is None:
            raise Missing(f"there is no Python at {self.pythons[contender.venv]}")
        worker = [os.path.abspath(python), "-m", "benchmarks.harness.worker"]
        variables = {k: v for k, v in os.environ.items() if k not in NOT_INHERITED}
        if self.kernel_caches:
            variables["RUNTIME_CORE_CACHE"] = str(self.kernel_caches / contender.venv)
        with tempfile.TemporaryDirectory() as folder:
            reply_file = Path(folder, "reply.json")
            done = subprocess.run(
                [*worker, contender.entry, reply_file],
                cwd=ROOT,
                env=variables | dict(contender.variables),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            if done.returncode != 0:
                raise Failed(f"exit status {done.returncode}\n{done.stdout.rstrip()}")
            reply = json.loads(reply_file.read_text())
        if "missing" in reply:
            raise Missing(reply["missing"])
        return reply["version"], Measurement(**reply["measurement"])
