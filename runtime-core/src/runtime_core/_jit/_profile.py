"""Timing replays. A capture's entry names each runner's `replay` as a global, so
another function can take its place, and an ordinary replay checks nothing."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

from runtime_core._runtime._commands import Command, Launch
from runtime_core.backend import Argument, Driver, GraphRunner, Timing


@dataclass(frozen=True)
class Span:
    """One command of one replay. A copy between peer groups has one at each end.

    Attributes:
        command: Its number in `explain()`.
        replay: Counts the batches that the profile has seen, from 0.
        start_s: On the device's own clock, as is `end_s`.
        after: The commands of this batch on which it depends.
    """

    name: str
    command: int
    replay: int
    device: str
    queue: str
    start_s: float
    end_s: float
    after: tuple[int, ...]


class Probe:
    """One batch of a capture, and what a profile says of its commands."""

    def __init__(
        self, runner: GraphRunner, first: int, commands: Sequence[Command]
    ) -> None:
        self.runner, self._first = runner, first
        self._names = [
            c.kernel.name if isinstance(c, Launch) else type(c).__name__.lower()
            for c in commands
        ]
        devices = {c.kernel.device for c in commands if isinstance(c, Launch)}
        for command in commands:
            if not isinstance(command, Launch):
                devices.update(buffer.device for buffer, _, _ in command.uses())
        self._devices: dict[Driver, str] = {d._driver: d.name for d in devices}

    def span(self, replay: int, timing: Timing) -> Span:
        node, driver, queue, start_s, end_s = timing
        after = tuple(self._first + i for i in self.runner.batch.dependencies[node])
        name, device = self._names[node], self._devices[driver]
        return Span(
            name, self._first + node, replay, device, queue, start_s, end_s, after
        )


class Profile:
    """What `rc.profile()` has recorded."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._pending: list[tuple[Probe, Callable[[], Iterable[Timing]]]] = []
        self._replays = 0
        self._lock = threading.Lock()

    @property
    def spans(self) -> list[Span]:
        """Wait for the replays so far, and give their commands in order."""
        with self._lock:
            while self._pending:
                probe, read = self._pending[0]
                timings = sorted(read(), key=lambda timing: timing.node)
                self._spans += [probe.span(self._replays, t) for t in timings]
                self._replays += 1
                del self._pending[0]
            return list(self._spans)


_lock = threading.RLock()
_profiles: list[Profile] = []
_entries: weakref.WeakKeyDictionary[Any, Mapping[str, Probe]] = (
    weakref.WeakKeyDictionary()
)


def _profiled(probe: Probe, table: tuple[Argument, ...]) -> None:
    read = probe.runner.replay_profiled(table)
    for each in list(_profiles):
        each._pending.append((probe, read))


def _switch(entry: Any, probes: Mapping[str, Probe]) -> None:
    for name, probe in probes.items():
        replay = partial(_profiled, probe) if _profiles else probe.runner.replay
        entry.__globals__[name] = replay


def register(entry: Callable[..., Any], probes: Mapping[str, Probe]) -> None:
    """Let profiles see an entry. `probes` are by the global that replays each batch."""
    with _lock:
        _entries[entry] = probes
        _switch(entry, probes)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every command that any thread replays inside a `with` block."""

    def change(edit: Callable[[Profile], None]) -> None:
        with _lock:
            edit(own)
            for entry, probes in list(_entries.items()):
                _switch(entry, probes)

    own = Profile()
    change(_profiles.append)
    try:
        yield own
    finally:
        change(_profiles.remove)


def timed(entry: Any) -> tuple[Callable[..., Any], Callable[[], float]]:
    """A twin of an entry, and a function that waits and sums its batches' times."""
    reads: list[Callable[[], float]] = []

    def replay(probe: Probe, table: tuple[Argument, ...]) -> None:
        reads.append(probe.runner.replay_timed(table))

    names = {name: partial(replay, probe) for name, probe in _entries[entry].items()}
    twin = FunctionType(entry.__code__, entry.__globals__ | names)
    return twin, lambda: sum(read() for read in reads)
