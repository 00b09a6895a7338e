"""Gives the contenders their turns, round after round."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from benchmarks.harness.launcher import Failed
from benchmarks.harness.measurement import Measurement, Missing, WrongResult
from benchmarks.harness.results import Outcome, Result
from benchmarks.harness.rows import Contender, Row

Launch: TypeAlias = Callable[[Contender], tuple[str, Measurement]]


def run_rows(
    rows: Sequence[Row], launch: Launch, rounds: int, limit_s: float = math.inf
) -> Iterator[list[Result]]:
    """Run the rows, and yield all the results so far each time that they have grown.

    Every row has one round before any has the next. The first round always runs. A
    later one is left out if it would end more than `limit_s` after the start.
    """
    deadline = time.monotonic() + limit_s
    row_sets = _row_sets(rows, launch)
    for number in range(1, rounds + 1):
        for row_set in row_sets:
            if number > 1 and time.monotonic() + row_set.round_s > deadline:
                continue
            names = ", ".join(row.name for row in row_set.rows)
            print(f"round {number} of {rounds}: {names}", file=sys.stderr)
            row_set.run_round()
            yield [result for each in row_sets for result in each.results()]


class _RowSet:
    """Neighbouring rows that have a contender in common, and so share its turns."""

    def __init__(self, launch: Launch) -> None:
        self.rows: list[Row] = []
        self.round_s = 0.0
        self._launch = launch
        self._rounds = 0
        self._outcomes: dict[Contender, Outcome] = {}
        self._oracles: dict[Contender | None, Outcome] = {}

    def can_take(self, row: Row) -> bool:
        entered = {each for other in self.rows for each in other.contenders}
        is_shared = not entered.isdisjoint(row.contenders)
        return is_shared and row.oracle == self.rows[0].oracle

    def run_round(self) -> None:
        turns = {
            contender: self._ask(row.oracle_of(contender))
            for row in self.rows
            for contender in row.contenders
        }
        start = time.monotonic()
        # The machine's speed drifts, so every other round goes in the reverse order.
        for contender in reversed(turns) if self._rounds % 2 else turns:
            outcome = self._outcomes.setdefault(contender, Outcome(contender.label))
            oracle = turns[contender]
            if oracle and oracle.status != "ok":
                outcome.status = "not run"  # because its result could not be checked
            if outcome.status == "ok":
                self._take_turn(contender, outcome, oracle)
        self.round_s = time.monotonic() - start
        self._rounds += 1

    def results(self) -> list[Result]:
        return [self._result(row) for row in self.rows] if self._rounds else []

    def _ask(self, oracle: Contender | None) -> Outcome | None:
        """The outcome of an oracle, which has only one turn."""
        if oracle and oracle not in self._oracles:
            self._oracles[oracle] = Outcome(oracle.label)
            self._take_turn(oracle, self._oracles[oracle], None)
        return self._oracles.get(oracle)

    def _take_turn(
        self, contender: Contender, outcome: Outcome, oracle: Outcome | None
    ) -> None:
        try:
            outcome.version, measurement = self._launch(contender)
            expected = oracle.measurements[0].tokens if oracle else None
            if expected is not None and measurement.tokens != expected:
                raise WrongResult(
                    f"its tokens are {measurement.tokens}, not {expected}"
                )
        except (Missing, Failed, WrongResult) as error:
            is_peer = all(contender != row.ours for row in self.rows)
            is_missing = is_peer and isinstance(error, Missing)
            outcome.status = "missing" if is_missing else "failed"
            outcome.reason = str(error)
            outcome.measurements.clear()
        else:
            outcome.measurements.append(measurement)

    def _result(self, row: Row) -> Result:
        def outcome_of(contender: Contender) -> Outcome:
            return replace(self._outcomes[contender], label=contender.label)

        return Result(
            row,
            outcome_of(row.ours),
            [outcome_of(peer) for peer in row.peers],
            outcome_of(row.ceiling) if row.ceiling else None,
            self._oracles.get(row.oracle_of(row.ours)),
        )


def _row_sets(rows: Sequence[Row], launch: Launch) -> list[_RowSet]:
    row_sets: list[_RowSet] = []
    for row in rows:
        if not (row_sets and row_sets[-1].can_take(row)):
            row_sets.append(_RowSet(launch))
        row_sets[-1].rows.append(row)
    return row_sets
