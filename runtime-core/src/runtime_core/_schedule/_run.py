"""Running a schedule: all checks first, then each item with the memory it needs."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from runtime_core._api._buffer import Buffer
from runtime_core._api._placeholder import Placeholder
from runtime_core._base._errors import ArgumentError
from runtime_core._commands._commands import Command, Copy, Fill, submit
from runtime_core._commands._hook import unlogged
from runtime_core._schedule._items import Item
from runtime_core._schedule._lower import Lowering, Step, blaming
from runtime_core.dtypes import U8


def run_schedule(
    commands: Iterable[Item],
    values: Mapping[Any, Any] | None = None,
    *,
    outputs: Placeholder | Iterable[Placeholder] | None = None,
    log: bool = True,
) -> dict[Placeholder, Buffer]:
    """Check a list of items, queue them in order, and return the outputs' buffers.

    A placeholder that is not supplied is allocated at its first write, at its largest
    size, and is released after its last use. `docs/guide/schedules.md` has the rules.

    Args:
        values: A number for each `Var`, by itself or by its name, and a buffer for any
            `Placeholder`.
        outputs: The placeholders to return. By default, those that no item reads after
            their last write.
        log: False keeps this call out of the `RUNTIME_CORE_DEBUG` log.

    Raises:
        ArgumentError, CompileError: An item is wrong, and none has run. The message
            gives its position.
    """
    if not isinstance(commands, Iterable):
        raise ArgumentError(
            f"a schedule is a list of items, not a {type(commands).__name__}",
            hint="put a single item in a list too",
        )
    with nullcontext() if log else unlogged():
        lowering = Lowering({} if values is None else values)
        steps = deque(lowering.step(*pair) for pair in enumerate(commands))
        results, last = lowering.outputs(outputs)
        # From here on only the steps that are left keep anything alive.
        del commands, values, outputs, lowering
        run = _Run([*steps, last])
        while steps:
            run.take(steps.popleft())
        run.allocate(last)  # an empty output needs no write
        return {key: run.real(buffer) for key, buffer in results.items()}


class _Run:
    """Gives the stand-ins of each step real memory, for as long as they need it."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._uses_left = Counter(memory for step in steps for memory in step.memories)
        self._live: dict[object, Buffer] = {}

    def allocate(self, step: Step) -> None:
        for memory in step.memories:
            if memory not in self._live:
                with blaming(step.name):
                    self._live[memory] = memory.device.empty(memory.nbytes, U8)

    def take(self, step: Step) -> None:
        self.allocate(step)
        for command in step.commands:
            submit(self._on_real_memory(command))
        for memory in step.memories:
            self._uses_left[memory] -= 1
            if not self._uses_left[memory]:
                del self._live[memory]

    def real(self, value: Any) -> Any:
        """The buffer that a stand-in means. Anything else is returned as it is."""
        if not isinstance(value, Buffer) or value._storage not in self._live:
            return value
        whole = self._live[value._storage]
        return whole._derive(value._view.offset, value.shape, value.dtype)

    def _on_real_memory(self, command: Command) -> Command:
        if isinstance(command, Copy):
            return Copy(self.real(command.dst), self.real(command.src))
        if isinstance(command, Fill):
            return Fill(self.real(command.dst), command.pattern)
        return replace(command, args=tuple(map(self.real, command.args)))
