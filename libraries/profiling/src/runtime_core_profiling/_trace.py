"""Writing a profile in the Trace Event format.

In that format's terms, each device is a process, each queue is a thread, each span is a
slice, and each dependency is a flow, which viewers draw as an arrow.
"""

from __future__ import annotations

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runtime_core.timing import replacing, without_implied
from runtime_core_profiling._spans import Span

_DETAILS = ("shapes", "nbytes", "graph", "command", "replay")


def write_trace(spans: Sequence[Span], path: str | os.PathLike[str]) -> None:
    """Replace the file at `path` with a trace that has one event on each line."""
    events = ",\n".join(map(json.dumps, _events(spans)))
    text = f'{{"displayTimeUnit": "ns", "traceEvents": [\n{events}\n]}}\n'
    with replacing(Path(os.fsdecode(path))) as file:
        file.write(text.encode("ascii"))


def _events(spans: Sequence[Span]) -> Iterator[dict[str, Any]]:
    # Times are whole nanoseconds and never negative, because viewers drop a slice that
    # starts before 0, or that overlaps its neighbour by a rounding error.
    zero_s = min([0.0, *(span.start_s for span in spans)])
    times_ns = [
        (round((s.start_s - zero_s) * 1e9), round((s.end_s - zero_s) * 1e9))
        for s in spans
    ]
    tracks = _find_tracks(spans, times_ns)
    ids = itertools.count(1)
    processes = {name: next(ids) for name in sorted({span.device for span in spans})}
    places = {t: {"pid": processes[t[0]], "tid": next(ids)} for t in sorted({*tracks})}
    for name, pid in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    for (_, queue, lane), place in places.items():
        name = f"{queue} ({lane + 1})" if lane else queue
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": name}}
    for span, track, (start, end) in zip(spans, tracks, times_ns, strict=True):
        details = {key: getattr(span, key) for key in _DETAILS}
        if span.nbytes and end > start:
            details["GB/s"] = round(span.nbytes / (end - start), 3)
        yield {
            "ph": "X",
            "name": span.name,
            "cat": span.kind,
            **places[track],
            "ts": start / 1000,
            "dur": (end - start) / 1000,
            "args": {key: value for key, value in details.items() if value is not None},
        }
    for later, direct in enumerate(without_implied(span.after for span in spans)):
        for earlier in direct:
            flow = {"name": "after", "cat": "dependency", "id": next(ids)}
            start, end = _arrow(times_ns[earlier], times_ns[later])
            yield {"ph": "s", **flow, **places[tracks[earlier]], "ts": start / 1000}
            yield {
                "ph": "f",
                **flow,
                **places[tracks[later]],
                "ts": end / 1000,
                "bp": "e",
            }


def _find_tracks(
    spans: Sequence[Span], times_ns: Sequence[tuple[int, int]]
) -> list[tuple[str, str, int]]:
    """Each span's device, queue and lane. Overlapping spans get different lanes."""
    ends: dict[tuple[str, str], list[int]] = defaultdict(list)
    tracks = {}
    for i in sorted(range(len(spans)), key=times_ns.__getitem__):
        queue, (start, end) = (spans[i].device, spans[i].queue), times_ns[i]
        lanes = ends[queue]
        lane = next((n for n, busy in enumerate(lanes) if busy <= start), len(lanes))
        lanes[lane : lane + 1] = [end]
        tracks[i] = (*queue, lane)
    return [tracks[i] for i in range(len(spans))]


def _arrow(source: tuple[int, int], target: tuple[int, int]) -> tuple[int, int]:
    """The times at which the arrow between two slices starts and ends.

    A viewer attaches each end to the slice that contains its time, and the arrow must
    not run backwards.
    """
    start, end = sum(source) // 2, sum(target) // 2
    low, high = max(source[0], target[0]), min(source[1], target[1])
    return (low, high - 1) if start >= end and low < high else (start, end)
