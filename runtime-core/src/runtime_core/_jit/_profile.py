"""Timing replays. A capture's entry names what runs each stage as a global, so another
function can take its place, and an ordinary replay checks nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._commands._hook import divert
from runtime_core.backend import Argument, GraphRunner

if TYPE_CHECKING:
    from runtime_core._commands._commands import Command
    from runtime_core._timing._timer import CommandTimer
    from runtime_core._timing._work import Tasks


class Probe:
    """One stage of a capture, which is described only if somebody listens.

    Args:
        runner: None for a command that runs alone. It is then the global's argument.
        unlogged: The numbers of the capture's commands that stay out of the debug log.
    """

    def __init__(
        self,
        runner: GraphRunner | None,
        first: int,
        commands: Sequence[Command],
        graph: str,
        unlogged: frozenset[int],
    ) -> None:
        self.runner, self._origin = runner, (graph, first, unlogged)
        # A host call would keep the user's objects alive.
        self._commands = commands if runner else ()

    def divert_to(self, timer: CommandTimer) -> Callable[..., None]:
        from runtime_core._timing._work import Origin

        if self.runner:
            return partial(self._replay, timer, self.runner)
        return partial(timer.run_alone, Origin(*self._origin))

    def _replay(
        self, timer: CommandTimer, runner: GraphRunner, table: tuple[Argument, ...]
    ) -> None:
        timer.replay(runner, self._tasks, table)

    @cached_property
    def _tasks(self) -> Tasks:
        from runtime_core._timing._work import Origin, Tasks, task_of

        assert self.runner
        tasks = map(task_of, self._commands, self.runner.batch.nodes)
        return Tasks(tasks, Origin(*self._origin))


def register(entry: Any, probes: Mapping[str, Probe]) -> None:
    """Let listeners see an entry. `probes` are by the global that runs each stage."""
    entry.probes = probes
    for name, probe in probes.items():
        divert(entry, name, probe.divert_to)


def timed(entry: Any) -> tuple[Callable[..., Any], Callable[[], float]]:
    """A twin of an entry, and a function that waits and sums its batches' times."""
    reads: list[Callable[[], float]] = []

    @keeping_subnormals
    def replay(runner: GraphRunner, table: tuple[Argument, ...]) -> None:
        reads.append(runner.replay_timed(table))

    runners = {name: probe.runner for name, probe in entry.probes.items()}
    names = {name: partial(replay, each) for name, each in runners.items() if each}
    twin = FunctionType(entry.__code__, entry.__globals__ | names)
    return twin, lambda: sum(read() for read in reads)
