"""From items to the core's commands, with every check and without running any."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from runtime_core import ir
from runtime_core._api._buffer import Buffer
from runtime_core._api._host_call import as_several, host_call_command
from runtime_core._api._placeholder import Placeholder
from runtime_core._base._errors import ArgumentError, DeviceLost, Error
from runtime_core._commands._commands import Command, Use
from runtime_core._commands._recording import outside_recording, thread
from runtime_core._launch._foreign import IrKernel
from runtime_core._launch._kernel import Kernel
from runtime_core._launch._parameters import host_data_hint
from runtime_core._schedule._buffers import Buffers
from runtime_core._schedule._items import (
    Allocate,
    Copy,
    Fill,
    HostCall,
    Launch,
    describe,
)
from runtime_core._schedule._numbers import Numbers
from runtime_core._symbolic import Var

# IR is wrapped once for all the runs that launch it, as the wrapper keeps its programs.
_MAX_IR_KERNELS = 1024
_by_text: WeakValueDictionary[str, Kernel] = WeakValueDictionary()


class Step(NamedTuple):
    """A lowered item, and the memory behind its stand-ins."""

    name: str
    commands: list[Command]
    memories: list[Any]


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Name `subject` in our errors, and in those of checks that a replay makes."""
    trace = getattr(thread.recorder, "trace", None)
    try:
        if trace is None:
            yield
        else:
            with trace.about(subject):
                yield
    except DeviceLost:
        raise  # it is no item's doing, and one object may be raised again and again
    except Error as error:
        error.message = f"{subject}: {error.message}"
        raise


@lru_cache(_MAX_IR_KERNELS)
def _wrapped(kernel: ir.Kernel) -> Kernel:
    """One wrapper for equal IR, which a lazy compiler builds again for each run."""
    with outside_recording():
        wrapper = IrKernel(kernel)
        return _by_text.setdefault(ir.to_text(kernel, locations=True), wrapper)


class Lowering:
    """Lowers the items of one run, in order."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        _check_keys(values)
        self._numbers = Numbers(values)
        self._buffers = Buffers(values, self._numbers)

    def step(self, position: int, item: object) -> Step:
        name, buffers = describe(position, item), self._buffers
        with blaming(name):
            commands, uses = self._lower(item)
            for buffer, reads, writes in uses:
                buffer._ensure_usable(writes)
                if reads:
                    buffers.note_read(buffer)
        for buffer, _, writes in uses:
            if writes:
                buffers.note_write(buffer)
        return Step(name, commands, buffers.memories(use[0] for use in uses))

    def outputs(self, wanted: Any) -> tuple[dict[Placeholder, Buffer], Step]:
        """The buffers to return or their stand-ins, and a last step that uses them."""
        found, buffers, name = {}, self._buffers, "`outputs`"
        with blaming(name):
            for key in buffers.unread() if wanted is None else as_several(wanted):
                if not isinstance(key, Placeholder):
                    raise ArgumentError(
                        f"{key!r} is not a placeholder",
                        hint="a buffer of your own needs no mention",
                    )
                if wanted is not None:
                    buffers.note_read(buffers.resolve(key))
                found[key] = buffers.output(key)
        return found, Step(name, [], buffers.memories(found.values()))

    def _lower(self, item: object) -> tuple[list[Command], list[Use]]:
        commands: list[Command]
        match item:
            case Launch():
                commands = self._launch(item)
            case Copy(dst, src):
                commands = [self._buffer(dst)._copy_command(self._buffer(src))]
            case Fill(dst, value):
                commands = [self._buffer(dst)._fill_command(self._argument(value))]
            case Allocate(dst):
                return [], [(self._buffer(dst), False, True)]
            case HostCall(fn, args):
                targets: Any = item.writes
                arguments = tuple(map(self._argument, args))
                call = host_call_command(fn, arguments, map(self._argument, targets))
                # What it writes is downloaded too, but need not have been written.
                return [call], [(b, not writes, writes) for b, _, writes in call.uses()]
            case _:
                raise ArgumentError(
                    f"{item!r} is not an item of a schedule",
                    hint="use rc.Launch, rc.Copy, rc.Fill, rc.HostCall or rc.Allocate",
                )
        return commands, [use for command in commands for use in command.uses()]

    def _launch(self, item: Launch) -> list[Command]:
        kernel, grid, block, over = item.kernel, item.grid, item.block, item.over
        if isinstance(kernel, ir.Kernel):
            if block is None and over is None:
                block = kernel.block
            kernel = _wrapped(kernel)
        if not isinstance(kernel, Kernel):
            raise ArgumentError(
                f"{kernel!r} is not a kernel",
                hint="make one with @rc.kernel or ir.Builder, or use rc.HostCall",
            )
        if not (grid is None) == (block is None) == (over is not None):
            raise ArgumentError(
                "a launch needs either a grid and a block, or a shape to cover",
                hint="write rc.Launch(kernel, args, grid=…, block=…) or "
                "rc.Launch(kernel, args, over=shape)",
            )
        extent = self._lengths(over if grid is None else grid)
        args = [self._argument(arg) for arg in item.args]
        return [*kernel._prepare(extent, self._lengths(block), args)]

    def _lengths(self, value: Any) -> Any:
        return self._numbers.substitute(tuple(value) if type(value) is list else value)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Placeholder):
            return self._buffers.resolve(value)
        return self._numbers.substitute(value)

    def _buffer(self, value: Any) -> Buffer:
        if isinstance(value, Placeholder):
            return self._buffers.resolve(value)
        if not isinstance(value, Buffer):
            raise ArgumentError(
                f"a {type(value).__name__} is neither a buffer nor a placeholder",
                hint=host_data_hint(value),
            )
        return value


def _check_keys(values: Mapping[Any, Any]) -> None:
    if not isinstance(values, Mapping):
        raise ArgumentError(
            f"`values` is a mapping, not a {type(values).__name__}",
            hint="write {variable: number, placeholder: buffer}",
        )
    for key in values:
        if not (
            isinstance(key, str)
            or (isinstance(key, Placeholder) and key._base is None)
            or (isinstance(key, Var) and not key._operands)
        ):
            raise ArgumentError(
                f"`values` cannot have the key {key!r}",
                hint="its keys are variables, their names, and placeholders; not "
                "expressions or views",
            )
