"""Lays the judged lines out as a Markdown table that also reads well in a terminal."""

from collections.abc import Sequence

from benchmarks.verdicts import Line

HEADINGS = ("Work", "runtime-core", "Peers", "Speed-up", "Target", "Verdict")


def render(lines: Sequence[Line]) -> str:
    body: list[tuple[str, ...]] = []
    for line in lines:
        first_peer, *more_peers = line.peers or [""]
        speedup = "" if line.speedup is None else f"{line.speedup:.2f}x"
        body.append(
            (line.work, line.ours, first_peer, speedup, line.target, line.verdict)
        )
        body += [("", "", peer, "", "", "") for peer in more_peers]

    widths = [max(map(len, column)) for column in zip(HEADINGS, *body, strict=True)]
    rule = tuple("-" * width for width in widths)
    return "\n".join(
        f"| {' | '.join(map(str.ljust, cells, widths))} |"
        for cells in (HEADINGS, rule, *body)
    )
