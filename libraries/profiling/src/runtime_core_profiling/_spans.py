"""Turning timed work into spans on one clock, and finding their dependencies."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from runtime_core.timing import (
    DeviceState,
    Done,
    Extent,
    Origin,
    Work,
    find_dependencies,
    invent_address,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    """One run of one command. A copy over a network has one at each end.

    Attributes:
        name: The name of the kernel or the host function. For the rest, the kind.
        kind: "kernel", "copy", "fill", "upload", "download" or "host call".
        device: The name of the device that ran it, or "host" for a host call.
        queue: The name of the queue on that device.
        start_s: When it started, in seconds from the start of the profile.
        end_s: When it ended, on the same clock.
        shapes: The dtype and shape of each buffer, such as "float32[2, 3]".
        nbytes: The bytes that it copied or filled. For a kernel, the whole size of the
            buffers that it can read or write.
        after: The positions in `Profile.spans` of the commands that it had to follow.
        graph: The name of the jitted function that was replayed. None if it was eager.
        command: Its number in that function's `explain()`. None if it was eager.
        replay: The number of its batch, among all that the profile has seen, from 0.
            None if it was eager.
    """

    name: str
    kind: str
    device: str
    queue: str
    start_s: float
    end_s: float
    shapes: tuple[str, ...]
    nbytes: int
    after: tuple[int, ...]
    graph: str | None
    command: int | None
    replay: int | None

    @property
    def duration_s(self) -> float:
        """How many seconds it ran for."""
        return self.end_s - self.start_s


def find_spans(
    works: Sequence[Work],
    shifts_s: Mapping[DeviceState | None, float],
    finds_hazards: bool,
) -> list[Span]:
    """The spans of finished work, in the order in which it was issued.

    Args:
        shifts_s: What to add to each device's times. The key None is the host.
        finds_hazards: Whether to complete each span's `after`, which takes most of the
            time. A table does not need it.
    """
    commands: list[tuple[Done, Origin | None, int | None]] = []
    replays = itertools.count()
    for work in works:
        origin = work.tasks.origin
        replay = next(replays) if origin else None
        commands += [(done, origin, replay) for done in work.commands()]
    spaces = defaultdict[object, int](invent_address)
    hazards: Sequence[Sequence[int]] = [()] * len(commands)
    if finds_hazards:
        hazards = find_dependencies(_extents(done, spaces) for done, _, _ in commands)

    spans: list[Span] = []
    # For each command, the position of its span on each device.
    places: list[dict[DeviceState | None, int]] = []
    for (done, origin, replay), earlier in zip(commands, hazards, strict=True):
        places.append({})
        own = places[-1]
        for device, queue, start_s, end_s in done.times:
            after = set(own.values())
            for other in map(places.__getitem__, earlier):
                if device in other:
                    after.add(other[device])
                elif not any(at[0] in other for at in done.times):
                    after.add(max(other.values()))
            own[device] = len(spans)
            spans.append(
                Span(
                    name=done.task.name,
                    kind=done.task.kind,
                    device=device.name if device else "host",
                    queue=queue,
                    start_s=start_s + shifts_s[device],
                    end_s=end_s + shifts_s[device],
                    shapes=done.touched.shapes,
                    nbytes=done.touched.nbytes,
                    after=tuple(sorted(after)),
                    graph=origin.graph if origin else None,
                    command=origin.first + done.place if origin else None,
                    replay=replay,
                )
            )
    return spans


def _extents(done: Done, spaces: Mapping[object, int]) -> list[Extent]:
    extents = []
    for use, view in zip(done.task.uses, done.touched.views, strict=True):
        if use.reads or use.writes:
            start = spaces[view.handle] + view.offset
            extents.append(Extent(start, start + view.nbytes, use.writes))
    return extents
