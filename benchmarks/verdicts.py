"""Holds a row's measurements against its targets."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from benchmarks.rows import Row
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


def judge(result: Result) -> list[Line]:
    lines = [_judge_speed(result)]
    if result.oracle:
        lines.append(_judge_tokens(result.ours, result.oracle))
    if result.row.rss_limit_bytes:
        lines.append(_judge_memory(result.ours, result.row.rss_limit_bytes))
    return lines


def _judge_speed(result: Result) -> Line:
    row, ours, peers = result.row, result.ours, result.peers
    speedup = met = None
    if row.limit is not None:
        met = ours.status == "ok" and row.to_unit(ours.seconds) <= row.limit
    # The peer that is absent might have been the fastest.
    elif all(outcome.status == "ok" for outcome in (ours, *peers)):
        speedup = min(peer.seconds for peer in peers) / ours.seconds
        met = speedup >= row.speedup
    return Line(
        work=row.title,
        ours=_speed(row, ours),
        peers=[f"{_name(peer)}: {_speed(row, peer)}" for peer in peers],
        speedup=speedup,
        target=f">= {row.speedup:.3g}x" if row.limit is None else f"<= {row.limit:g}",
        verdict=_verdict(ours, met),
    )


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
