"""Holds a row's measurements against its targets."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from benchmarks.rows import Mean, Row
from benchmarks.runner import Outcome, Result

Verdict: TypeAlias = Literal["met", "MISSED", "FAILED", "not judged"]


@dataclass(frozen=True)
class Line:
    """One target of a row, as the table shows it."""

    work: str
    ours: str
    peers: list[str]
    speedup: float | None
    target: str
    verdict: Verdict
    goal: float | None = None
    """The least speed-up that meets the target."""


def judge_all(results: Sequence[Result], means: Sequence[Mean]) -> list[Line]:
    """A mean follows its last row, if all of its rows were run."""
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
        lines.append(_judge_tokens(result.ours, result.oracle))
    if result.row.rss_limit_bytes:
        lines.append(_judge_memory(result.ours, result.row.rss_limit_bytes))
    return lines


def _judge_speed(result: Result) -> Line:
    row, ours, peers, ceiling = result.row, result.ours, result.peers, result.ceiling
    speedup = goal = met = None
    target = f">= {row.speedup:.3g}x" if row.limit is None else f"<= {row.limit:g}"
    if row.limit is not None:
        met = ours.status == "ok" and row.to_unit(ours.seconds) <= row.limit
    # The peer that is absent might have been the fastest.
    elif all(outcome.status == "ok" for outcome in (ours, *peers)):
        best = min(peer.seconds for peer in peers)
        speedup, goal = best / ours.seconds, row.speedup
        if ceiling and ceiling.status == "ok":
            goal = min(goal, row.ceiling_share * best / ceiling.seconds)
        if row.enough_s:
            goal = min(goal, best / row.enough_s)
        met = speedup >= goal
    if row.enough_s:
        target += f", or under {row.enough_s:g} s"
    if ceiling:
        peers = [*peers, ceiling]
        target += f", or {row.ceiling_share:g} of the ceiling"
    return Line(
        work=row.title,
        ours=_speed(row, ours),
        peers=[f"{_name(peer)}: {_speed(row, peer)}" for peer in peers],
        speedup=speedup,
        target=target,
        verdict=_verdict(ours, met),
        goal=goal,
    )


def _judge_mean(mean: Mean, lines: list[Line]) -> Line:
    speedups = [line.speedup for line in lines if line.speedup is not None]
    speedup = None
    verdict: Verdict = "not judged"
    if len(speedups) == len(lines):
        speedup = statistics.geometric_mean(speedups)
        verdict = "met" if speedup >= mean.speedup else "MISSED"
    target = f">= {mean.speedup:.3g}x"
    return Line(mean.title, "", [], speedup, target, verdict, mean.speedup)


def _judge_tokens(ours: Outcome, oracle: Outcome) -> Line:
    mine, theirs = (
        outcome.measurements[0].tokens if outcome.measurements else None
        for outcome in (ours, oracle)
    )
    return Line(
        work="  greedy tokens",
        ours=f"{len(mine)} tokens" if mine else ours.status,
        peers=[
            f"{_name(oracle)}: {f'{len(theirs)} tokens' if theirs else oracle.status}"
        ],
        speedup=None,
        target="the same",
        verdict=_verdict(ours, mine == theirs if mine and theirs else None),
    )


def _judge_memory(ours: Outcome, limit_bytes: int) -> Line:
    peak = max((each.peak_rss_bytes or 0 for each in ours.measurements), default=0)
    return Line(
        work="  peak memory",
        ours=f"{peak / 1e6:.0f} MB" if peak else ours.status,
        peers=[],
        speedup=None,
        target=f"< {limit_bytes / 1e9:g} GB",
        verdict=_verdict(ours, peak < limit_bytes if peak else None),
    )


def _verdict(ours: Outcome, met: bool | None) -> Verdict:
    if ours.status == "failed":
        return "FAILED"
    if met is None:
        return "not judged"
    return "met" if met else "MISSED"


def _name(outcome: Outcome) -> str:
    return f"{outcome.label} {outcome.version}".strip()


def _speed(row: Row, outcome: Outcome) -> str:
    if outcome.status != "ok":
        return outcome.status
    text = f"{_digits(row.to_unit(outcome.seconds))} {row.unit}"
    figures = [row.to_unit(seconds) for seconds in outcome.times]
    if len(figures) > 1:
        text += f" ({_digits(min(figures))}-{_digits(max(figures))})"
    return text


def _digits(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}"
