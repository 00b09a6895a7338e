"""A capture in words."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from runtime_core._jit._batch import Stage
from runtime_core._jit._plan import Plan
from runtime_core._jit._recorder import Recording
from runtime_core._runtime._buffer import Buffer
from runtime_core._runtime._commands import Command, Copy, Fill, Launch
from runtime_core._symbolic import Var


class Namer:
    """Spells the commands of a recording the same way whenever they are the same."""

    def __init__(self, recording: Recording) -> None:
        self._names: dict[object, str] = {
            node.stand_in._storage: node.path for node in recording.signature.buffers
        } | {memory: f"temp{i}" for i, memory in enumerate(recording.temporaries)}
        self._buffers: dict[Buffer, str] = {}
        self._held = 0

    def command(self, command: Command) -> str:
        if isinstance(command, Launch):
            kernel = command.kernel
            launch = f"{kernel.name}[{command.grid}, {kernel.block}]"
            return f"{launch}({self._values(command.args)}) on {kernel.device.name}"
        if isinstance(command, Copy):
            return f"copy({self._values((command.dst, command.src))})"
        if isinstance(command, Fill):
            return f"fill({self.value(command.dst)}, 0x{command.pattern[::-1].hex()})"
        name = getattr(command.function, "__name__", type(command.function).__name__)
        return f"host_call({name}, {self._values(command.args)})"

    def value(self, value: Any) -> str:
        if not isinstance(value, Buffer):
            is_plain = isinstance(value, int | float | str | Var | np.generic | None)
            return repr(value) if is_plain else f"<{type(value).__name__}>"
        if value not in self._buffers:
            if value._storage not in self._names:
                self._names[value._storage] = f"held{self._held}"
                self._held += 1
            offset = str(value._view.offset)
            where = self._names[value._storage] + (
                f" + {offset}" if offset != "0" else ""
            )
            self._buffers[value] = f"{where}: {value.dtype}{list(value.shape)}"
        return self._buffers[value]

    def _values(self, values: Sequence[Any]) -> str:
        return ", ".join(map(self.value, values))


def explain(
    name: str, recording: Recording, plan: Plan, stages: Sequence[Stage]
) -> str:
    """The parameters, the memory, and each batch with its commands and their order."""
    namer, commands = Namer(recording), recording.commands
    batches = sum(stage.runner is not None for stage in stages)
    lines = [
        f"graph {name}: {len(commands)} command{'s' * (len(commands) != 1)} "
        f"in {batches} batch{'es' * (batches != 1)}",
        "arguments:",
    ]
    lines += (
        f"  {path}: {text}" for path, text in recording.signature.describe().items()
    )
    planned = sum(arena.nbytes for arena in plan.arenas.values())
    lines.append(
        f"temporaries: {len(plan.offsets)}, of {plan.unplanned_nbytes:,} bytes, "
        f"planned into {planned:,}"
    )
    for stage in stages:
        if stage.runner:
            runner = type(stage.runner).__name__
            lines.append(
                f"batch on {runner} with {len(stage.table)} slots ({stage.note}):"
            )
        else:
            lines.append(f"between batches ({stage.note}):")
        for place, i in enumerate(stage.span):
            earlier = stage.runner.batch.dependencies[place] if stage.runner else ()
            after = ", ".join(str(stage.span[j]) for j in earlier)
            lines.append(
                f"  {i}: {namer.command(commands[i])}"
                f"{f', after {after}' if after else ''}  # {recording.locations[i]}"
            )
        if stage.runner:
            queues = stage.runner.explain(partial(_label, stage.span))
            lines += (f"  {line}" for line in queues)
    return "\n".join(lines)


def _label(span: range, node: int) -> str:
    return str(span[node])
