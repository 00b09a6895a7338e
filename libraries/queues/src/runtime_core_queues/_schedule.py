"""The scheduler: a pure function from commands to the actions of each queue.

Devices are identified by their indices here. A *task* is a command, or one end of a
copy between peer groups. A queue is at *point* `p` once its first `p` tasks have ended.
A compute queue's first task is to *join* the replay, which it does when its device's
earlier work has ended.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, Protocol, TypeAlias

from runtime_core.backend import BatchRefused

JOINED = 1
# When a ring completes a send or a receive, the data has moved, but the queue that
# posted it may not have noticed yet. So a completion only proves that the queue has
# come within this distance of that task's point.
_UNNOTICED = 0.5


class DeviceTraits(NamedTuple):
    """What the scheduler knows of a device."""

    peer_group: object
    copy_queues: int
    in_order: bool
    is_host: bool = False


class Ring(Hashable, Protocol):
    """What the scheduler knows of one side of a queue pair."""

    @property
    def depth(self) -> int: ...


class Command(NamedTuple):
    """Work on `device`, or a copy from it to `target`.

    Attributes:
        after: The earlier commands that must end first.
        for_engine: Whether it is a copy that is worth giving to a copy queue.
        rings: For a copy through a transport, the rings of its send and its receive.
            Any other copy between peer groups is between the host and a device that can
            reach host memory.
    """

    device: int
    target: int
    after: Sequence[int] = ()
    for_engine: bool = False
    rings: tuple[Ring, Ring] | None = None


class Queue(NamedTuple):
    """A device's compute queue if `engine` is 0, else one of its copy queues."""

    device: int
    engine: int = 0


class Run(NamedTuple):
    """Run a command, or the "send" or the "receive" of a copy between peer groups."""

    command: int
    part: str = "whole"


class Wait(NamedTuple):
    """Hold the queue until `queue`, which may be itself, has reached `point`."""

    queue: Queue
    point: int


class Announce(NamedTuple):
    """Set this queue's signal, to tell waiting queues that it has reached `point`."""

    point: int


QueueAction: TypeAlias = Run | Wait | Announce


class _Task(NamedTuple):
    """Where a command, or one end of it, runs, and whose memory it touches."""

    part: str
    queue: Queue
    devices: frozenset[int]
    groups: frozenset[object]
    ring: Ring | None = None

    def may_conflict(self, other: _Task) -> bool:
        only_read = self.part == other.part == "send"
        return not (only_read or self.groups.isdisjoint(other.groups))


def schedule(
    commands: Sequence[Command], devices: Sequence[DeviceTraits]
) -> dict[Queue, list[QueueAction]]:
    """Choose a queue for each command, and add the waits that keep them in order.

    A compute queue runs its actions after it has joined the replay, and before it
    advances the timeline. Every wait is for an earlier command, so the queues cannot
    deadlock.

    Raises:
        BatchRefused: One command depends on another with which it shares no peer group.
    """
    place, order = cache(_Placer(devices).tasks), _Order(devices)
    placed: list[list[_Task]] = []
    ends: list[list[Wait]] = []
    # For each device, the last point of each queue that touches its memory.
    users: list[dict[Queue, int]] = [{} for _ in devices]
    for number, (source, target, after, for_engine, rings) in enumerate(commands):
        placed.append(tasks := place(source, target, for_engine, rings))
        needs = [[Wait(Queue(d), JOINED) for d in task.devices] for task in tasks]
        for earlier in after:
            found = [
                (own, end)
                for task, own in zip(tasks, needs, strict=True)
                for other, end in zip(placed[earlier], ends[earlier], strict=True)
                if task.may_conflict(other)
            ]
            if not found:
                raise BatchRefused(
                    "two of its commands use the same memory from different peer groups"
                )
            for own, end in found:
                own.append(end)
        ends.append([])
        for task, own in zip(tasks, needs, strict=True):
            run, queue = Run(number, task.part), task.queue
            if rings and task.ring:
                end = order.post(queue, run, own, task.ring, rings[0])
            else:
                end = order.run(queue, run, own)
            ends[number].append(end)
            for device in task.devices:
                users[device][queue] = end.point
    for device, points in enumerate(users):
        # A queue needs no wait for its own tasks, since a signal follows them anyway.
        points.pop(Queue(device), None)
        order.wait(Queue(device), map(Wait._make, points.items()), 0)
    return order.actions_by_queue()


class _Placer:
    """Chooses the queue for each task."""

    def __init__(self, devices: Sequence[DeviceTraits]) -> None:
        self._devices = devices
        self._turns: list[dict[int, int]] = [{} for _ in devices]

    def tasks(
        self, source: int, target: int, for_engine: bool, rings: Sequence[Ring] | None
    ) -> list[_Task]:
        if rings:
            return [
                self._task("send", self._queue(source, target), {source}, rings[0]),
                self._task("receive", self._queue(target, source), {target}, rings[1]),
            ]
        first, second = self._devices[source], self._devices[target]
        if first.peer_group == second.peer_group:
            is_pulled = second.copy_queues > 0 and not first.copy_queues
        else:
            # The host's queues cannot reach the other device's memory.
            is_pulled = first.is_host
        own, other = (target, source) if is_pulled else (source, target)
        queue = self._queue(own, other) if for_engine else Queue(own)
        return [self._task("whole", queue, {source, target})]

    def _task(
        self, part: str, queue: Queue, devices: set[int], ring: Ring | None = None
    ) -> _Task:
        groups = frozenset(self._devices[device].peer_group for device in devices)
        return _Task(part, queue, frozenset(devices), groups, ring)

    def _queue(self, device: int, partner: int) -> Queue:
        """The queue for copies with `partner`. Each new partner gets the next."""
        count, turns = self._devices[device].copy_queues, self._turns[device]
        return Queue(
            device, count and 1 + turns.setdefault(partner, len(turns)) % count
        )


# A vector clock: for each queue, the point that it is known to have reached.
_Clock: TypeAlias = dict[Queue, float]


def _learn(clock: _Clock, other: _Clock) -> None:
    for queue, point in other.items():
        if point > clock.get(queue, 0):
            clock[queue] = point


class _Order:
    """Builds each queue's actions, with only the waits that nothing else implies."""

    def __init__(self, devices: Sequence[DeviceTraits]) -> None:
        self._devices = devices
        self._actions: dict[Queue, list[QueueAction]] = defaultdict(list)
        # For each queue, the clock at the start of its next task, and at each of its
        # points.
        self._now: dict[Queue, _Clock] = defaultdict(dict)
        self._at: dict[Queue, list[_Clock]] = defaultdict(list)
        # For each ring, the clock that its last doorbell passes on, and that of each
        # completion.
        self._rung: dict[Ring, _Clock] = defaultdict(dict)
        self._completed: dict[Ring, list[_Clock]] = defaultdict(list)
        self._awaited: set[Wait] = set()
        for queue in map(Queue, range(len(devices))):
            self._actions[queue].append(Announce(JOINED))
            self._now[queue][queue] = JOINED
            self._at[queue].append({queue: JOINED})

    def wait(self, queue: Queue, needs: Iterable[Wait], slack: float) -> None:
        """Add waits until `queue` is known to follow each of `needs`.

        A need is met if its queue is known to be within `slack` of its point.
        """
        now = self._now[queue]
        latest: dict[Queue, int] = {}
        for other, point in needs:
            if point - slack > max(now.get(other, 0), latest.get(other, 0)):
                latest[other] = point
        clocks = {other: self._at[other][point - 1] for other, point in latest.items()}
        for wait in map(Wait._make, sorted(latest.items())):
            rest = (clock for other, clock in clocks.items() if other != wait.queue)
            if all(clock.get(wait.queue, 0) < wait.point - slack for clock in rest):
                self._actions[queue].append(wait)
                self._awaited.add(wait)
                _learn(now, clocks[wait.queue])

    def run(self, queue: Queue, run: Run, needs: Iterable[Wait]) -> Wait:
        """Append a task, and return the wait for its end."""
        self.wait(queue, needs, _UNNOTICED)
        return self._append(queue, run, self._devices[queue.device].in_order)

    def post(
        self, queue: Queue, run: Run, needs: Iterable[Wait], ring: Ring, sends: Ring
    ) -> Wait:
        """Like `run`, for a send, or for the receive that matches the last send."""
        now, completed = self._now[queue], self._completed[ring]
        # No data moves before the queue's earlier tasks have ended, its turn has come,
        # the send is posted and the ring has room.
        now[queue] = earlier = len(self._at[queue])
        _learn(now, self._rung[ring])
        _learn(now, self._rung[sends])
        if len(completed) >= ring.depth:
            _learn(now, completed[-ring.depth])
        self.wait(queue, needs, _UNNOTICED)
        self._rung[ring] = dict(now)
        # The queue then waits for the completion, which implies all earlier ones.
        if completed:
            _learn(now, completed[-1])
        completed.append(now | {queue: earlier + 1 - _UNNOTICED})
        return self._append(queue, run, holds_queue=True)

    def _append(self, queue: Queue, run: Run, holds_queue: bool) -> Wait:
        point = len(self._at[queue]) + 1
        self._at[queue].append(self._now[queue] | {queue: point})
        if holds_queue:
            self._now[queue][queue] = point
        self._actions[queue] += run, Announce(point)
        return Wait(queue, point)

    def actions_by_queue(self) -> dict[Queue, list[QueueAction]]:
        """The actions, without the announcements that nothing waits for."""
        return {
            queue: [
                action
                for action in actions
                if type(action) is not Announce
                or (queue, action.point) in self._awaited
            ]
            for queue, actions in sorted(self._actions.items())
        }
