"""Batching: recorded commands become nodes, and runs of nodes go to a runner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from runtime_core import ir
from runtime_core._dtypes import I64, DType
from runtime_core._jit._hazards import Extent, find_dependencies
from runtime_core._jit._plan import Plan
from runtime_core._runtime._buffer import Buffer
from runtime_core._runtime._commands import Command, Copy, Fill, Launch
from runtime_core._runtime._discovery import open_devices
from runtime_core._runtime._memory import Placeholder
from runtime_core._symbolic import Var, split_constant, variable_name
from runtime_core.backend import (
    Batch,
    BatchRefused,
    CopyNode,
    FillNode,
    GraphRunner,
    LaunchNode,
    Node,
    Operand,
    SequentialRunner,
    Slot,
    TransferNode,
)
from runtime_core.ir.passes import RECORD_LENGTH

# No buffer lies here. Kernels that print all write it, so their lines stay in order.
_OUTPUT = Extent(0, 1, writes=True)


@dataclass(frozen=True)
class Stage:
    """The commands `span` of a recording, which a replay issues as one.

    Attributes:
        runner: None for a single command that the core runs itself.
        table: For each slot, what fills it: a variable, a placeholder, an arena, or a
            device's `Faults`.
        note: Why this stage is not part of the one before it.
    """

    span: range
    runner: GraphRunner | None
    table: Sequence[Any]
    note: str


class _Lowering:
    """Turns commands into the nodes of one batch, giving slots to what varies."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.table: list[Any] = []
        self.types: list[DType | None] = []
        self._slots: dict[object, Slot] = {}
        self._operands: dict[Buffer, Operand] = {}

    def lower(self, command: Command) -> Node | None:
        """The node of a command, or None if no runner can take it."""
        if isinstance(command, Fill):
            dst = command.dst
            return FillNode(dst.device._driver, self._operand(dst), command.pattern)
        if isinstance(command, Copy):
            return self._copy(command.dst, command.src)
        if not isinstance(command, Launch):
            return None
        kernel = command.kernel
        args = [
            self._operand(arg)
            if isinstance(param, ir.Array)
            else self._number(arg, param.dtype)
            for param, arg in zip(kernel.params, command.args, strict=True)
        ]
        if kernel.has_record:
            faults = kernel.device._faults
            record = self._slot(faults, faults, None)
            args.append(Operand(record, 0, 0, 8 * RECORD_LENGTH, (RECORD_LENGTH,)))
        grid = tuple(map(self._number, command.grid))
        return LaunchNode(kernel.device._driver, kernel.program, grid, tuple(args))

    def _copy(self, dst: Buffer, src: Buffer) -> Node | None:
        source, target = src.device._driver, dst.device._driver
        if source is target:
            return CopyNode(source, self._operand(dst), self._operand(src))
        runner = source.graph_runner
        if runner and runner is target.graph_runner and runner.takes_transfers:
            return TransferNode(source, target, self._operand(dst), self._operand(src))
        return None

    def _slot(self, key: object, source: object, dtype: DType | None) -> Slot:
        if key not in self._slots:
            self._slots[key] = Slot(len(self.table))
            self.table.append(source)
            self.types.append(dtype)
        return self._slots[key]

    def _number(self, value: Any, dtype: DType = I64) -> Any:
        if isinstance(value, Var):
            return self._slot((variable_name(value), dtype), value, dtype)
        return value

    def _operand(self, buffer: Buffer) -> Operand:
        if buffer not in self._operands:
            memory, view = buffer._storage, buffer._view
            offset, shift = split_constant(view.offset)
            base: Any
            if not isinstance(memory, Placeholder):
                base = memory.block.view
            elif memory in self._plan.offsets:
                arena = self._plan.arenas[memory.device]
                base = self._slot(id(arena), arena, None)
                offset += self._plan.offsets[memory]
            else:
                base = self._slot(memory, memory, None)
            shape = tuple(map(self._number, view.shape))
            self._operands[buffer] = Operand(
                base, offset, self._number(shift), self._number(view.nbytes), shape
            )
        return self._operands[buffer]


def extents(command: Command, plan: Plan) -> list[Extent]:
    """What a command may touch, with temporaries at their planned places."""
    found = [_OUTPUT] if isinstance(command, Launch) and command.kernel.prints else []
    for buffer, reads, writes in command.uses():
        memory, move = buffer._storage, 0
        if isinstance(memory, Placeholder) and memory in plan.offsets:
            move = (
                plan.arenas[memory.device].address
                + plan.offsets[memory]
                - memory.address
            )
        if reads or writes:
            found.append(Extent(buffer._start + move, buffer._end + move, writes))
    return found


def _runner_of(node: Node) -> type[GraphRunner]:
    return node.driver.graph_runner or SequentialRunner


def _build(runner: type[GraphRunner], batch: Batch) -> GraphRunner:
    """A refusal for want of memory is tried again with empty caches."""
    try:
        return runner(batch)
    except BatchRefused as refusal:
        if not isinstance(refusal.__cause__, MemoryError):
            raise
    drivers = {driver for node in batch.nodes for driver in (node.driver, node.target)}
    for device in open_devices():
        if device._driver in drivers:
            device._allocator._reclaim()
    return runner(batch)


def split_into_stages(commands: Sequence[Command], plan: Plan) -> Iterator[Stage]:
    """The longest runs of commands that one runner accepts."""
    start, note = 0, "the start of the step"
    while start < len(commands):
        lowering = _Lowering(plan)
        first = lowering.lower(commands[start])
        if first is None:
            is_copy = isinstance(commands[start], Copy)
            what = "a copy between devices" if is_copy else "a host call"
            yield Stage(range(start, start + 1), None, (), f"{what} runs alone")
            start, note = start + 1, f"after {what}"
            continue
        runner, nodes = _runner_of(first), [first]
        is_accepted = runner.accepts(first, first)
        filled = len(lowering.table)
        for i in range(start + 1, len(commands)) if is_accepted else ():
            node = lowering.lower(commands[i])
            if (
                node is None
                or _runner_of(node) is not runner
                or not runner.accepts(first, node)
            ):
                break
            nodes.append(node)
            filled = len(lowering.table)
        span = range(start, start + len(nodes))
        find = partial(find_dependencies, [extents(commands[i], plan) for i in span])
        batch = Batch(nodes, lowering.types[:filled], find)
        try:
            built = _build(runner, batch) if is_accepted else SequentialRunner(batch)
        except BatchRefused as refusal:
            built = SequentialRunner(batch)
            note += f"; {runner.__name__} refused it: {refusal.message}"
        yield Stage(span, built, lowering.table[:filled], note)
        start, note = span.stop, f"{runner.__name__} did not accept its first command"
