"""A capture: one recording as a flat function that checks, binds and replays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from runtime_core._api._buffer import Buffer, Kind, RecordedBuffer
from runtime_core._api._device import Device
from runtime_core._base._errors import CaptureError
from runtime_core._base._generate import Source, tuple_of
from runtime_core._commands._commands import Command, Copy, HostCall, Launch
from runtime_core._device._faults import Faults, write_use
from runtime_core._device._memory import Placeholder, Storage, size_class
from runtime_core._graph._batch import Stage, split_into_stages
from runtime_core._graph._plan import Arena, Plan
from runtime_core._jit._outside import OutsideWriter
from runtime_core._jit._overlap import Held
from runtime_core._jit._profile import Probe, register
from runtime_core._jit._recorder import Recording
from runtime_core._jit._remake import Recipe, bottom_up
from runtime_core._symbolic import Check, Var, definition, variable_name
from runtime_core.backend import View

# More held buffers than this are marked in a loop, which is quicker to compile.
_MAX_UNROLLED = 4


class Stats:
    """How often a jitted function has been recorded, and how often replayed.

    Attributes:
        reasons: Why each call after the first had to be recorded, oldest first. Only
            the latest 1,000 are kept.
    """

    def __init__(self) -> None:
        self.captures = self.replays = 0
        self.reasons: list[str] = []

    def __repr__(self) -> str:
        reasons = f", reasons={self.reasons}" if self.reasons else ""
        return f"Stats(captures={self.captures}, replays={self.replays}{reasons})"


def _buffer(
    storage: Storage, kind: Kind, offset: int, nbytes: int, shape: Any
) -> Buffer:
    whole, address, _ = storage.block
    view, start = View(whole.handle, offset, nbytes, shape), address + offset
    return Buffer(storage, kind, view, start, start + nbytes)


class Capture:
    """One recording, ready to replay.

    Attributes:
        entry: Takes the bound arguments, and replays or returns a `Miss`.
        match: Only checks them: returns None or a `Miss`.
        arguments: What selects this capture, by path, for people.
        changes_state: Whether a replay changes something outside, as a swap does.
        transcript: What `verify` compares later recordings with.
    """

    transcript: Sequence[Any] = ()

    def __init__(
        self,
        recording: Recording,
        stats: Stats,
        on_death: Callable[[Any], None] | None,
        is_single_use: bool = False,
    ) -> None:
        """With `on_death`, the capture has guards, and holds the user's objects weakly.

        It calls `on_death` when one of them has gone, as it can then never match again.
        One that `is_single_use` needs no guards for its start, only for host calls.
        """
        writer = _Writer(recording, on_death)
        self._references = writer.outside.references
        self.match = writer.source.function("args")
        self.entry = writer.finish(stats, is_single_use)
        register(self.entry, writer.probes)
        self.arguments = recording.signature.describe()
        self.plan, self.stages = writer.plan, writer.stages
        self.changes_state = bool(recording.changes.before(None))

    def needs(self, reference: object) -> str | None:
        """The label of the object, if this is one of the capture's weak references."""
        return next((text for own, text in self._references if own is reference), None)


class _Writer:
    """Writes an entry function: first all checks, then allocation, then the work."""

    def __init__(
        self, recording: Recording, on_death: Callable[[Any], None] | None
    ) -> None:
        self._recording, self._on_death = recording, on_death
        self.source = source = Source()
        self.outside = outside = OutsideWriter(source, recording, on_death, self._value)
        self.probes: dict[str, Probe] = {}
        self._built: dict[int, str] = {}
        held = [
            buffer
            for command in recording.commands
            for buffer, _, _ in command.uses()
            if isinstance(buffer._storage, Storage)
        ]
        # The runners know held memory only by its handles.
        source.name({buffer._storage for buffer in held})
        signature = recording.signature
        # An argument must not come to share memory with an array that Python uses.
        ranges = Held([*((b._start, b._end) for b in held), *recording.order.ranges()])
        variables = signature.write_match(source, ranges, outside.miss, outside.name)
        self._arguments: dict[Any, str] = {}
        for node in signature.nodes:
            if node.container:
                self._built[id(node.stand_in)] = variables[node.path]
        for node in signature.buffers:
            self._built[id(node.stand_in)] = variables[node.path]
            self._arguments[node.stand_in._storage] = variables[node.path]
        outside.write_arguments(variables)
        if on_death:
            outside.write_guards()
        source.line("pass")

        returned = {b._storage for b in recording.handed_out() if isinstance(b, Buffer)}
        self._results = [t for t in recording.temporaries if t in returned]
        self.plan = Plan(
            recording.commands, (t for t in recording.temporaries if t not in returned)
        )
        self.stages = list(split_into_stages(recording.commands, self.plan))
        self._storages: dict[int, str] = {}
        self._issuers: dict[Faults, str] = {}

    def finish(self, stats: Stats, is_single_use: bool) -> Callable[..., Any]:
        source, recording = self.source, self._recording
        for step in recording.trace.steps:
            if isinstance(step, Check):
                self._write_check(step)
            elif expression := definition(step, self._number):
                source.line(f"{variable_name(step)} = {expression}")
        # A replay has an arena of its own, so that two never use one at once.
        wanted: list[tuple[Any, Placeholder | Arena]] = [
            *((t.device, t) for t in self._results),
            *self.plan.arenas.items(),
        ]
        for device, memory in wanted:
            allocate = source.name(device._allocator.allocate_class)
            self._storages[id(memory)] = source.let(
                f"{allocate}({size_class(memory.nbytes)})"
            )
        source.line(f"{source.name(stats)}.replays += 1")
        has_guards = bool(self._on_death) or is_single_use
        outside, commands = self.outside, recording.commands
        calls = [
            s.span.start
            for s in self.stages
            if type(commands[s.span.start]) is HostCall
        ]
        # What follows a host call may depend on something that the call has changed.
        rechecked = set(calls if has_guards else ())
        if rechecked and not (
            recording.fixes_result() or recording.changes.before(None)
        ):
            rechecked.discard(len(commands) - 1)
        if rechecked:
            outside.define_recheck()
        for stage in self.stages:
            if type(commands[i := stage.span.start]) is HostCall:
                with outside.host_call(i, i in rechecked):
                    self._write_stage(stage)
            else:
                self._write_stage(stage)
        outside.write_stores(None)
        for device in recording.order.synchronized if has_guards else ():
            source.line(f"{source.name(device.synchronize)}()")
        source.line(f"return {self._value(recording.result)}")
        del self.outside  # it refers to this writer, and both to the user's objects
        return source.function("args", "replay")

    def _number(self, value: Any) -> str:
        if isinstance(value, Var):
            if value._trace is not self._recording.trace:
                value._refuse("a part of another recording")
            return variable_name(value)
        if type(value) is tuple:
            return tuple_of(map(self._number, value))
        return f"({value})" if type(value) is int else self.source.name(value)

    def _write_check(self, check: Check) -> None:
        fail = self.source.name(partial(_fail, check.error, check.location))
        values = ", ".join(map(self._number, check.values))
        low, high = self._number(check.low), self._number(check.high)
        self.source.line(f"if not {low} <= {high}: {fail}({values})")

    def _write_stage(self, stage: Stage) -> None:
        source, recording, span = self.source, self._recording, stage.span
        commands = recording.commands[span.start : span.stop]
        command = commands[0]
        run = source.own_name(stage.replay if stage.runner else type(command).run)
        self.probes[run] = Probe(
            stage.runner,
            span.start,
            commands if stage.runner else (),
            recording.name,
            recording.unlogged,
        )
        if not isinstance(command, HostCall):
            self._write_uses(commands)
        if stage.runner:
            source.line(f"{run}({tuple_of(map(self._slot, stage.table))})")
            self._write_following(commands)
            return
        if isinstance(command, Copy):
            fields = [self._value(command.dst), self._value(command.src)]
        else:
            assert isinstance(command, HostCall)
            fields = [
                self._value(command.function),
                tuple_of(map(self._value, command.args)),
                *map(source.name, (command.buffers, command.writes)),
            ]
        source.line(f"{run}({source.name(type(command))}({', '.join(fields)}))")

    def _write_uses(self, commands: Sequence[Command]) -> None:
        """Mark the memory that outlasts the replay, so that faults follow the data."""
        source = self.source
        uses: dict[Device, dict[Any, tuple[bool, bool]]] = defaultdict(dict)
        for command in commands:
            if isinstance(command, Launch):  # it may need a record and use no memory
                uses.setdefault(command.kernel.device, {})
            for buffer, reads, writes in command.uses():
                own, memory = uses[buffer._kind.device], buffer._storage
                before = own.get(memory, (False, False))
                # What the stage reads after it has written there is its own result.
                own[memory] = (
                    before[0] or (reads and not before[1]),
                    before[1] or writes,
                )
        for device, own in uses.items():
            issuer = source.let(f"{source.name(device._faults.own)}.issuer")
            self._issuers[device._faults] = issuer
            source.line(f"burst = {issuer}.burst")
            held: dict[tuple[bool, bool], list[Storage]] = defaultdict(list)
            for memory, use in own.items():
                if isinstance(memory, Storage):
                    held[use].append(memory)
                elif memory in self._arguments:
                    write_use(
                        source, issuer, f"{self._arguments[memory]}._storage", *use
                    )
                elif id(memory) in self._storages:
                    write_use(source, issuer, self._storages[id(memory)], *use)
            for use, storages in held.items():
                if len(storages) <= _MAX_UNROLLED:
                    for storage in storages:
                        write_use(source, issuer, source.name(storage), *use)
                else:
                    with source.block(f"for storage in {source.name(storages)}:"):
                        write_use(source, issuer, "storage", *use)

    def _write_following(self, commands: Sequence[Command]) -> None:
        """Let a wait for data hear of a fault on the device that it came from."""
        sources: dict[Device, set[Faults]] = defaultdict(set)
        for copy in commands:
            if isinstance(copy, Copy) and copy.src.device is not copy.dst.device:
                copy.src.device._faults.expect_glance()
                sources[copy.dst.device].add(copy.src.device._faults)
        name = self.source.name
        for target, own in sources.items():
            self.source.line(f"{name(target._faults.follow)}({name(frozenset(own))})")

    def _slot(self, item: Any) -> str:
        if isinstance(item, Var):
            return self._number(item)
        if isinstance(item, Faults):
            return "{0}.view or {0}.open_record()".format(self._issuers[item])
        if not isinstance(item, Arena) and item in self._arguments:
            return f"{self._arguments[item]}._view"
        return f"{self._storages[id(item)]}.block.view"

    def _value(self, value: Any) -> str:
        """The expression for a result, or for what a host call is given."""
        source, built = self.source, self._built

        def recipe(part: Any) -> Recipe | None:
            return None if id(part) in built else self._recording.recipe(part)

        for part, found in bottom_up([value], recipe):
            if found:
                expression = tuple_of(map(self._part, found.parts))
                if type(part) is not tuple:
                    expression = f"{source.name(found.make)}({expression})"
                built[id(part)] = source.let(expression)
        return self._part(value)

    def _part(self, value: Any) -> str:
        """The expression for an object that needs no recipe, or has been made."""
        if isinstance(value, Var):
            return self._number(value)
        if type(value) is RecordedBuffer and id(value) not in self._built:
            self._built[id(value)] = self.source.let(self._rebuilt(value))
        known = self._built.get(id(value)) or self.outside.variables.get(id(value))
        return known or self.source.name(value)

    def _rebuilt(self, buffer: Buffer) -> str:
        """The real buffer for a stand-in."""
        name, memory, view = self.source.name, buffer._storage, buffer._view
        offset = self._number(view.offset)
        if not isinstance(memory, Placeholder):
            storage = name(memory)
        elif memory in self._arguments:
            storage = f"{self._arguments[memory]}._storage"
            offset += f" + {self._arguments[memory]}._view.offset"
        elif memory in self.plan.offsets:
            storage = self._storages[id(self.plan.arenas[memory.device])]
            offset += f" + {self.plan.offsets[memory]}"
        elif id(memory) in self._storages:
            storage = self._storages[id(memory)]
        else:
            raise CaptureError(
                f"{buffer!r} has escaped from another recording",
                hint="return it from the jitted function that made it",
            )
        sizes = map(self._number, (view.nbytes, view.shape))
        fields = [storage, name(buffer._kind), offset, *sizes]
        return f"{name(_buffer)}({', '.join(fields)})"


def _fail(error: Callable[..., Any], location: Any, *values: Any) -> None:
    problem = error(*values)
    problem.location = problem.location or location
    raise problem
