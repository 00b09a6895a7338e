"""Gives the contenders of a row their turns, each in a process of its own."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
    ceiling: Outcome | None

    @property
    def outcomes(self) -> list[Outcome]:
        return [self.ours, *self.peers, *filter(None, (self.ceiling, self.oracle))]


@dataclass(frozen=True)
class Launcher:
    peers_python: str

    def __call__(self, contender: Contender) -> tuple[str, Measurement]:
        """Run `contender` in a new process; return its version and measurement."""
        python = shutil.which(
            self.peers_python if contender.in_peers_venv else sys.executable
        )
        if python is None:
            raise Missing(f"there is no Python at {self.peers_python}")
        command = [os.path.abspath(python), "-m", "benchmarks.worker", contender.entry]
        inherited = {k: v for k, v in os.environ.items() if k not in NOT_INHERITED}
        with tempfile.TemporaryDirectory() as folder:
            reply_file = Path(folder, "reply.json")
            done = subprocess.run(
                [*command, reply_file],
                cwd=ROOT,
                env=inherited | dict(contender.environment),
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


def run_rows(rows: Sequence[Row], launch: Launch, rounds: int) -> Iterator[Result]:
    """Neighbouring rows that have a contender in common share its turns."""
    heats: list[list[Row]] = []
    for row in rows:
        if heats and _belongs(row, heats[-1]):
            heats[-1].append(row)
        else:
            heats.append([row])
    for heat in heats:
        yield from _run_heat(heat, launch, rounds)


def _unlabelled(contender: Contender) -> Contender:
    return replace(contender, label="")


def _belongs(row: Row, heat: list[Row]) -> bool:
    entered = {_unlabelled(each) for other in heat for each in other.contenders}
    shares = not entered.isdisjoint(map(_unlabelled, row.contenders))
    return shares and row.oracle == heat[0].oracle


def _run_heat(rows: list[Row], launch: Launch, rounds: int) -> list[Result]:
    outcomes: dict[Contender, Outcome] = {}
    oracles: dict[Contender | None, Outcome] = {}
    turns = []
    for row in rows:
        for contender in row.contenders:
            if _unlabelled(contender) in outcomes:
                continue
            outcome = outcomes[_unlabelled(contender)] = Outcome(contender.label)
            tokens = None
            if oracle := row.oracle_of(contender):
                if oracle not in oracles:
                    oracles[oracle] = Outcome(oracle.label)
                    _take_turn(oracle, oracles[oracle], launch)
                if oracles[oracle].status == "ok":
                    tokens = oracles[oracle].measurements[0].tokens
                else:
                    # A result that cannot be checked gets no time.
                    outcome.status = "not run"
            turns.append((contender, outcome, tokens))

    # A shared machine's speed drifts, so the contenders alternate, in both directions.
    names = ", ".join(row.name for row in rows)
    for number in range(1, rounds + 1):
        print(f"{names}: round {number} of {rounds}", file=sys.stderr)
        for contender, outcome, tokens in turns:
            if outcome.status == "ok":
                _take_turn(contender, outcome, launch, tokens)
        turns.reverse()

    # Only a peer may be missing.
    for row in rows:
        if (ours := outcomes[_unlabelled(row.ours)]).status == "missing":
            ours.status = "failed"

    def outcome_of(contender: Contender) -> Outcome:
        return replace(outcomes[_unlabelled(contender)], label=contender.label)

    return [
        Result(
            row,
            outcome_of(row.ours),
            [outcome_of(peer) for peer in row.peers],
            oracles.get(row.oracle_of(row.ours)),
            outcome_of(row.ceiling) if row.ceiling else None,
        )
        for row in rows
    ]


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
        outcome.status = "missing" if isinstance(error, Missing) else "failed"
        outcome.reason = str(error)
        outcome.measurements.clear()
    else:
        outcome.measurements.append(measurement)
