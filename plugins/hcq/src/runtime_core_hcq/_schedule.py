"""From commands and their hazards to the programs of queues. All of this is pure.

Devices are numbers here. A queue's *points* count its tasks: at point `p`, its first
`p` have ended. A compute queue's first task is its device's joining of the replay.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from runtime_core.backend import BatchRefused

JOINED = 1


class Hardware(NamedTuple):
    """What the scheduler knows of a device."""

    peer_group: object
    copy_queues: int
    in_order: bool


class Command(NamedTuple):
    """Work on `device`, or a copy from it to `target`.

    Attributes:
        after: The earlier commands that must end first.
        for_engine: Whether it is a copy that is worth giving to a copy queue.
    """

    device: int
    target: int
    after: Sequence[int] = ()
    for_engine: bool = False


class Queue(NamedTuple):
    """A device's compute queue if `engine` is 0, else one of its copy queues."""

    device: int
    engine: int = 0


class Run(NamedTuple):
    """Run a command, or the "send" or the "receive" of a copy between peer groups."""

    command: int
    part: str = "whole"


class Wait(NamedTuple):
    """Hold the queue until another, or this one, has reached a point."""

    queue: Queue
    point: int


class Announce(NamedTuple):
    """Tell those who wait that this queue has reached a point."""

    point: int


Step: TypeAlias = Run | Wait | Announce


class _Task(NamedTuple):
    run: Run
    queue: Queue
    touches: frozenset[int]


def schedule(
    commands: Sequence[Command], hardware: Sequence[Hardware]
) -> dict[Queue, list[Step]]:
    """Each queue's steps. A compute queue has them between its join and its end.

    Every wait is for an earlier command, so the queues cannot deadlock.

    Raises:
        BatchRefused: A hazard joins commands that share no peer group.
    """
    placer, order = _Placer(hardware), _Order(hardware)
    reached: list[dict[object, Wait]] = []
    # For each device, the last point of each queue that touches its memory.
    users: list[dict[Queue, int]] = [{} for _ in hardware]
    for number, command in enumerate(commands):
        tasks = {
            hardware[task.queue.device].peer_group: task
            for task in placer.tasks(number, command)
        }
        if any(tasks.keys().isdisjoint(reached[i]) for i in command.after):
            raise BatchRefused("devices of different peer groups share memory")
        reached.append({})
        for group, (run, queue, touches) in tasks.items():
            needs = [reached[i][group] for i in command.after if group in reached[i]]
            order.wait(queue, [*needs, *(Wait(Queue(d), JOINED) for d in touches)])
            reached[number][group] = end = order.run(queue, run)
            for device in touches:
                users[device][queue] = end.point
    for device, points in enumerate(users):
        # Advancing the timeline follows the queue's own tasks in any case.
        points.pop(Queue(device), None)
        order.wait(Queue(device), (Wait(*item) for item in points.items()))
    return order.programs()


class _Placer:
    """Chooses the queues."""

    def __init__(self, hardware: Sequence[Hardware]) -> None:
        self._hardware = hardware
        self._turns: list[dict[int, int]] = [{} for _ in hardware]

    def tasks(self, number: int, command: Command) -> list[_Task]:
        source, target, _, for_engine = command
        if self._hardware[source].peer_group != self._hardware[target].peer_group:
            return [
                _Task(Run(number, part), self._queue(own, other), frozenset({own}))
                for part, own, other in [
                    ("send", source, target),
                    ("receive", target, source),
                ]
            ]
        queue = self._queue(source, target) if for_engine else Queue(source)
        if for_engine and not queue.engine and self._hardware[target].copy_queues:
            queue = self._queue(target, source)
        return [_Task(Run(number), queue, frozenset({source, target}))]

    def _queue(self, device: int, partner: int) -> Queue:
        """Each new partner gets the device's next copy queue."""
        count, turns = self._hardware[device].copy_queues, self._turns[device]
        return Queue(
            device, count and 1 + turns.setdefault(partner, len(turns)) % count
        )


# The points that are known to have been reached, by queue.
_Clock: TypeAlias = dict[Queue, int]


class _Order:
    """Adds only the waits that nothing else implies."""

    def __init__(self, hardware: Sequence[Hardware]) -> None:
        self._hardware = hardware
        self._steps: dict[Queue, list[Step]] = defaultdict(list)
        # What a queue's next task will know, and what is known at each of its points.
        self._now: dict[Queue, _Clock] = defaultdict(dict)
        self._at: dict[Queue, list[_Clock]] = defaultdict(list)
        self._awaited: set[Wait] = set()
        for queue in map(Queue, range(len(hardware))):
            self._steps[queue].append(Announce(JOINED))
            self._now[queue][queue] = JOINED
            self._at[queue].append({queue: JOINED})

    def wait(self, queue: Queue, needs: Iterable[Wait]) -> None:
        now = self._now[queue]
        latest: _Clock = {}
        for other, point in needs:
            if point > max(now.get(other, 0), latest.get(other, 0)):
                latest[other] = point
        clocks = {other: self._at[other][point - 1] for other, point in latest.items()}
        for wait in map(Wait._make, sorted(latest.items())):
            rest = (clock for other, clock in clocks.items() if other != wait.queue)
            if all(clock.get(wait.queue, 0) < wait.point for clock in rest):
                self._steps[queue].append(wait)
                self._awaited.add(wait)
                for other, point in clocks[wait.queue].items():
                    now[other] = max(point, now.get(other, 0))

    def run(self, queue: Queue, run: Run) -> Wait:
        """Append a task, and return the wait for its end."""
        point = len(self._at[queue]) + 1
        self._at[queue].append(self._now[queue] | {queue: point})
        if self._hardware[queue.device].in_order:
            self._now[queue][queue] = point
        self._steps[queue] += run, Announce(point)
        return Wait(queue, point)

    def programs(self) -> dict[Queue, list[Step]]:
        return {
            queue: [
                step
                for step in steps
                if type(step) is not Announce or (queue, step.point) in self._awaited
            ]
            for queue, steps in sorted(self._steps.items())
        }
