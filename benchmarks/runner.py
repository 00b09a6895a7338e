"""Gives the contenders of a row their turns, each in a process of its own."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from benchmarks.measurement import Measurement, Missing, WrongResult
from benchmarks.rows import Contender, Row

ROOT = Path(__file__).resolve().parents[1]
# These would hold NumPy to older BLAS kernels, or change how our side runs.
NOT_INHERITED = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "RUNTIME_CORE_DEVICE",
    "RUNTIME_CORE_JIT",
)

Launch: TypeAlias = Callable[[Contender], tuple[str, Measurement]]


class Failed(Exception):
    """The contender's process ended in an error."""


@dataclass
class Outcome:
    """All the turns of one contender. Only one that is "ok" has measurements."""

    label: str
    status: Literal["ok", "missing", "failed", "not run"] = "ok"
    reason: str = ""
    version: str = ""
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def times(self) -> list[float]:
        return [each.seconds for each in self.measurements if each.seconds is not None]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


@dataclass(frozen=True)
class Result:
    row: Row
    ours: Outcome
    peers: list[Outcome]
    oracle: Outcome | None

    @property
    def outcomes(self) -> list[Outcome]:
        return [self.ours, *self.peers, *([self.oracle] if self.oracle else [])]


@dataclass(frozen=True)
class Launcher:
    peers_python: str

    def __call__(self, contender: Contender) -> tuple[str, Measurement]:
        """Run `contender` in a new process; return its version and measurement."""
        python = shutil.which(
            self.peers_python if contender.is_peer else sys.executable
        )
        if python is None:
            raise Missing(f"there is no Python at {self.peers_python}")
        command = [os.path.abspath(python), "-m", "benchmarks.worker", contender.entry]
        with tempfile.TemporaryDirectory() as folder:
            reply_file = Path(folder, "reply.json")
            done = subprocess.run(
                [*command, reply_file],
                cwd=ROOT,
                env={k: v for k, v in os.environ.items() if k not in NOT_INHERITED},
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


def run_row(row: Row, launch: Launch, rounds: int) -> Result:
    outcomes = {each: Outcome(each.label) for each in (row.ours, *row.peers)}
    oracle = tokens = None
    if row.oracle:
        oracle = Outcome(row.oracle.label)
        _take_turn(row.oracle, oracle, launch)
        if oracle.status == "ok":
            tokens = oracle.measurements[0].tokens
        else:
            # A result that cannot be checked gets no time.
            for outcome in outcomes.values():
                outcome.status = "not run"

    # A shared machine's speed drifts, so the contenders alternate, in both directions.
    order = list(outcomes)
    for number in range(1, rounds + 1):
        print(f"{row.name}: round {number} of {rounds}", file=sys.stderr)
        for contender in order:
            if outcomes[contender].status == "ok":
                _take_turn(contender, outcomes[contender], launch, tokens)
        order.reverse()
    return Result(row, outcomes[row.ours], [outcomes[p] for p in row.peers], oracle)


def _take_turn(
    contender: Contender,
    outcome: Outcome,
    launch: Launch,
    tokens: list[int] | None = None,
) -> None:
    try:
        outcome.version, measurement = launch(contender)
        if tokens is not None and measurement.tokens != tokens:
            raise WrongResult(f"its tokens are {measurement.tokens}, not {tokens}")
    except (Missing, Failed, WrongResult) as error:
        absent = isinstance(error, Missing) and contender.is_peer
        outcome.status = "missing" if absent else "failed"
        outcome.reason = str(error)
        outcome.measurements.clear()
    else:
        outcome.measurements.append(measurement)
