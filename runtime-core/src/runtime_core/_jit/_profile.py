"""Timing replays, for profiles, the debug log and `graph.time`.

An entry runs each stage by calling one of its own globals. To time a stage, that global
is rebound to a timing function, so an ordinary replay pays nothing for the feature.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from runtime_core._base._cached import cached_property
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._commands._hook import divert
from runtime_core.backend import Argument, GraphRunner

if TYPE_CHECKING:
    from runtime_core._commands._commands import Command
    from runtime_core._timing._timer import CommandTimer
    from runtime_core._timing._work import Tasks


class Probe:
    """Makes the function that runs one stage of a capture while timing is on.

    Args:
        runner: The stage's runner, or None for a single command that the core runs.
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
        # A single command is not kept, as a host call refers to the user's objects.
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
    """Let timers take over an entry's stages. `probes` is by each one's global."""
    entry.probes = probes
    for name, probe in probes.items():
        divert(entry, name, probe.divert_to)


def timed(entry: Any) -> tuple[Callable[..., Any], Callable[[], float]]:
    """A timed copy of an entry, and a function that waits and sums its times."""
    reads: list[Callable[[], float]] = []

    @keeping_subnormals
    def replay(runner: GraphRunner, table: tuple[Argument, ...]) -> None:
        reads.append(runner.replay_timed(table))

    runners = {name: probe.runner for name, probe in entry.probes.items()}
    names = {name: partial(replay, each) for name, each in runners.items() if each}
    twin = FunctionType(entry.__code__, entry.__globals__ | names)
    return twin, lambda: sum(read() for read in reads)
