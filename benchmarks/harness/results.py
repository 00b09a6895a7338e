"""What the turns of a row have measured, and the JSON file that keeps it."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from benchmarks.harness.measurement import Measurement
from benchmarks.harness.rows import Row


@dataclass
class Outcome:
    """All the turns of one contender. Only an outcome that is "ok" has measurements."""

    label: str
    status: Literal["ok", "missing", "failed", "not run"] = "ok"
    reason: str = ""
    version: str = ""
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def values(self) -> list[float]:
        return [each.value for each in self.measurements if each.value is not None]

    @property
    def median(self) -> float:
        return statistics.median(self.values)


@dataclass(frozen=True)
class Result:
    row: Row
    ours: Outcome
    peers: list[Outcome]
    ceiling: Outcome | None
    oracle: Outcome | None

    @property
    def outcomes(self) -> list[Outcome]:
        return [self.ours, *self.peers, *filter(None, (self.ceiling, self.oracle))]


def save(path: Path, machine: str, results: Sequence[Result]) -> None:
    outcomes = {result.row.name: result.outcomes for result in results}
    record = {"machine": machine, "outcomes": outcomes}
    path.write_text(json.dumps(record, indent=2, default=asdict) + "\n")


def load(path: Path, rows: Mapping[str, Row]) -> tuple[str, list[Result]]:
    """Read what `save` has written: the machine's description, and the results."""
    record = json.loads(path.read_text())
    results = []
    for name, outcomes in record["outcomes"].items():
        row = rows[name]
        ours, *peers = map(_outcome, outcomes)
        oracle = peers.pop() if row.oracle_of(row.ours) else None
        ceiling = peers.pop() if row.ceiling else None
        if [peer.label for peer in peers] != [peer.label for peer in row.peers]:
            raise ValueError(f"it compares the row {name} with other peers")
        results.append(Result(row, ours, peers, ceiling, oracle))
    return record["machine"], results


def _outcome(fields: dict[str, Any]) -> Outcome:
    measurements = [Measurement(**each) for each in fields.pop("measurements")]
    return Outcome(**fields, measurements=measurements)
