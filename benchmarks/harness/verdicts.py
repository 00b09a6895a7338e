"""Holds the results against their targets."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from benchmarks.harness.results import Outcome, Result
from benchmarks.harness.rows import Mean, Row
from benchmarks.harness.table import digits, figure

Verdict: TypeAlias = Literal["met", "MISSED", "FAILED", "not judged"]


@dataclass(frozen=True)
class Line:
    """One target of a row, as the table shows it."""

    work: str
    target: str
    verdict: Verdict
    name: str = ""
    """The name of the row or mean. A row's further targets have none."""
    ours: str = ""
    peers: list[str] = field(default_factory=list)
    ratio: str = ""
    rounds: str = ""
    speedup: float | None = None
    goal: float | None = None
    """The least speed-up that meets the target."""


def judge_all(results: Sequence[Result], means: Sequence[Mean]) -> list[Line]:
    """The lines of all results. A mean follows its last row, if all its rows ran."""
    lines: list[Line] = []
    speeds: dict[Row, Line] = {}
    for result in results:
        speeds[result.row], *others = judge(result)
        lines += [speeds[result.row], *others]
        for mean in means:
            if result.row in mean.rows and speeds.keys() >= set(mean.rows):
                lines.append(_judge_mean(mean, [speeds[row] for row in mean.rows]))
    return lines


def judge(result: Result) -> list[Line]:
    lines = [_judge_speed(result)]
    if result.oracle:
        lines.append(_judge_tokens(result.row.name, result.ours, result.oracle))
    if result.row.rss_limit_bytes:
        lines.append(
            _judge_memory(result.row.name, result.ours, result.row.rss_limit_bytes)
        )
    return lines


def _judge_speed(result: Result) -> Line:
    row, ours, peers = result.row, result.ours, result.peers
    speedup = goal = met = None
    ratio = ""
    # If a peer is absent the row is not judged, as that peer might be the fastest.
    if all(outcome.status == "ok" for outcome in (ours, *peers)):
        if row.limit is not None:
            met = row.unit.convert(ours.median) <= row.limit
        else:
            best = min(peer.median for peer in peers)
            speedup, goal = best / ours.median, _goal(result, best)
            met = speedup >= goal
            ratio = (
                f"{digits(1 / speedup)}x as much" if row.slowdown else _as_fast(speedup)
            )
    shown = [*peers, result.ceiling] if result.ceiling else peers
    return Line(
        work=row.title,
        target=_target(row),
        verdict=_verdict(ours, met),
        name=row.name,
        ours=figure(row.unit, ours),
        peers=[f"{_name(peer)}: {figure(row.unit, peer)}" for peer in shown],
        ratio=ratio,
        rounds=str(len(ours.values)),
        speedup=speedup,
        goal=goal,
    )


def _as_fast(speedup: float) -> str:
    return f"{digits(speedup)}x as fast"


def _goal(result: Result, best: float) -> float:
    row, ceiling = result.row, result.ceiling
    goal = 1 / row.slowdown if row.slowdown else row.speedup
    if ceiling and ceiling.status == "ok":
        goal = min(goal, row.ceiling_share * best / ceiling.median)
    if row.enough_s:
        goal = min(goal, best / row.enough_s)
    return goal


def _target(row: Row) -> str:
    if row.limit is not None:
        return f"≤ {row.limit:g}"
    target = f"≤ {row.slowdown:g}x" if row.slowdown else f"≥ {row.speedup:g}x"
    if row.enough_s:
        target += f", or under {row.enough_s:g} s"
    if row.ceiling:
        target += f", or {row.ceiling_share:g} of the ceiling"
    return target


def _judge_mean(mean: Mean, lines: list[Line]) -> Line:
    speedups = [line.speedup for line in lines if line.speedup is not None]
    target = f"≥ {mean.speedup:g}x"
    if len(speedups) < len(lines):
        return Line(mean.title, target, "not judged", mean.name)
    speedup = statistics.geometric_mean(speedups)
    return Line(
        work=mean.title,
        target=target,
        verdict="met" if speedup >= mean.speedup else "MISSED",
        name=mean.name,
        ratio=_as_fast(speedup),
        speedup=speedup,
        goal=mean.speedup,
    )


def _judge_tokens(name: str, ours: Outcome, oracle: Outcome) -> Line:
    mine, theirs = (
        outcome.measurements[0].tokens if outcome.measurements else None
        for outcome in (ours, oracle)
    )
    expected = f"{len(theirs)} tokens" if theirs else oracle.status
    return Line(
        work=f"The tokens of {name}",
        target="the same",
        verdict=_verdict(ours, mine == theirs if mine and theirs else None),
        ours=f"{len(mine)} tokens" if mine else ours.status,
        peers=[f"{_name(oracle)}: {expected}"],
    )


def _judge_memory(name: str, ours: Outcome, limit_bytes: int) -> Line:
    peak = max((each.peak_rss_bytes or 0 for each in ours.measurements), default=0)
    return Line(
        work=f"The peak memory of {name}",
        target=f"< {limit_bytes / 1e9:g} GB",
        verdict=_verdict(ours, peak < limit_bytes if peak else None),
        ours=f"{peak / 1e6:.0f} MB" if peak else ours.status,
    )


def _verdict(ours: Outcome, met: bool | None) -> Verdict:
    if ours.status == "failed":
        return "FAILED"
    if met is None:
        return "not judged"
    return "met" if met else "MISSED"


def _name(outcome: Outcome) -> str:
    return f"{outcome.label} {outcome.version}".strip()


def cells(line: Line) -> dict[str, str]:
    """The line as a row of a table."""
    return {
        "Row": line.name,
        "Work": line.work,
        "runtime-core": line.ours,
        "Compared with": "\n".join(line.peers),
        "Ratio": line.ratio,
        "Target": line.target,
        "Verdict": line.verdict,
        "Rounds": line.rounds,
    }
