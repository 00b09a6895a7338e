"""Recording one call of a function."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractContextManager
from types import CellType, FunctionType
from typing import Any

import numpy as np

from runtime_core import _guards
from runtime_core._errors import CaptureError, Location
from runtime_core._guards import MISSING, Guard, same
from runtime_core._jit._reach import root_array
from runtime_core._jit._remake import Recipe, recipe_for, walk
from runtime_core._jit._signature import Signature
from runtime_core._jit._watch import Watcher
from runtime_core._runtime._buffer import RecordedBuffer, is_foreign_array
from runtime_core._runtime._commands import Command, HostCall
from runtime_core._runtime._device import Device
from runtime_core._runtime._memory import Placeholder, invent_address
from runtime_core._runtime._recording import recording_into
from runtime_core._symbolic import Trace, Var, caller


class Recording:
    """What one call did. It is the thread's recorder while `run` lasts.

    Attributes:
        locations: The user's line for each command.
        definition: The function's first line, if it has one.
        temporaries: The memory that the function allocated.
        single_use: Why the next call must not reuse this recording, if it must not.
    """

    signature: Signature

    def __init__(self, name: str) -> None:
        self.name = name
        self.trace = Trace()
        self.commands: list[Command] = []
        self.locations: list[Location] = []
        self.definition: Location | None = None
        self.temporaries: list[Placeholder] = []
        self.unlogged: list[range] = []
        self.result: Any = None
        self.guards: list[Guard] = []
        self.kernel_guards: dict[int, Guard] = {}
        self.single_use: str | None = None
        self._watcher = Watcher()
        # What host calls were given: each object, its parts then, and the call's line.
        self._handed_over: list[tuple[Any, Recipe, Location]] = []
        self._stored_outside: set[int] = set()

    def run(
        self,
        function: Callable[..., Any],
        describe: Callable[[Trace], Signature],
        call: Callable[[list[Any]], Any],
    ) -> None:
        """Record `call(stand-ins)`, which calls `function`."""
        watcher = self._watcher
        if code := getattr(function, "__code__", None):
            self.definition = Location(code.co_filename, code.co_firstlineno, -1)
        with recording_into(self):
            self.signature = signature = describe(self.trace)
            watcher.add_root(function, getattr(function, "__name__", "self"))
            for node in signature.nodes:
                if not node.is_parameter:
                    root = type(node.value) if node.container else node.value
                    watcher.add_root(root, node.path)
            try:
                with watcher.watching():
                    self.result = call([root.stand_in for root in signature.roots])
            finally:
                self.guards = list(watcher.guards.values())
                rebound = [guard for guard in self.guards if not guard.holds()]
                leaked = [guard for guard in rebound if _is_recorded(guard.read())]
                if leaked:
                    # The caller's objects must not be left holding stand-ins.
                    for guard in rebound:
                        _restore(guard)
        if refusal := watcher.refusal:
            refusal.add_note(
                "The function caught this and went on, as eager execution would not."
            )
            raise refusal
        signature.ensure_unchanged()
        self._check_result()
        self._check_host_calls()
        if leaked:
            raise CaptureError(
                f"the function rebinds {leaked[0].label} to a value that exists only "
                "while it is being recorded",
                hint="return the value and assign it outside, or copy it into a buffer "
                "that was made outside",
            )
        if rebound:
            self.single_use = f"the function rebinds {rebound[0].label}"
        else:
            self.single_use = watcher.gap

    def close(self) -> None:
        """Make stand-ins that have escaped unusable, and let go of all objects."""
        self.trace.is_open = False
        self._watcher.close()
        vars(self).clear()

    def recipe(self, value: Any) -> Recipe | None:
        """How a replay makes an object, unless it is from outside or can be shared."""
        watcher = self._watcher
        if id(value) in self._stored_outside:
            return recipe_for(value) if _is_recorded(value) else None
        if id(value) in watcher.seen or id(root_array(value)) in watcher.arrays:
            return None
        if type(value) is FunctionType and not watcher.has_defined(value):
            return None
        return recipe_for(value)

    def handed_out(self) -> Iterator[Any]:
        """All that the user's Python gets from a replay, but for host calls' arrays."""
        values = [self.result]
        for command in self.commands:
            if isinstance(command, HostCall):
                values += objects_of(command)
        return walk(values, self.recipe)

    def fixes_result(self) -> bool:
        """Whether the result has a part that Python worked out while recording."""
        parts = walk([self.result], self.recipe)
        return not all(
            part is None or isinstance(part, RecordedBuffer | Var) or self.recipe(part)
            for part in parts
        )

    def add(self, command: Command) -> None:
        self.commands.append(command)
        self.locations.append(caller())
        if isinstance(command, HostCall):
            self._handed_over += [
                (value, recipe, self.locations[-1])
                for value in walk(objects_of(command), self.recipe)
                if (recipe := self.recipe(value))
            ]

    def add_guards(self, guards: Iterable[Guard]) -> None:
        for guard in guards:
            self.kernel_guards[id(guard)] = guard

    def temporary(self, device: Device, nbytes: int) -> Placeholder:
        memory = Placeholder(device, nbytes, invent_address())
        self.temporaries.append(memory)
        return memory

    def check_upload(self, array: Any) -> None:
        if isinstance(array, list | tuple):
            for item in array:
                if not isinstance(item, int | float):
                    self.check_upload(item)
        root = root_array(array)
        if is_foreign_array(root):  # nothing tells whether its memory is from outside
            raise CaptureError(
                f"a {type(root).__name__} can change between calls, so a replay would "
                "upload stale contents",
                at=caller(),
                hint="share it with rc.from_dlpack, outside the function",
            )
        is_writable = not isinstance(array, np.ndarray) or array.flags.writeable
        # A read-only view still changes with the array that it shows.
        is_writable |= isinstance(root, np.ndarray) and root.flags.writeable
        label = self._watcher.arrays.get(id(root))
        if label and is_writable:
            raise CaptureError(
                f"{label} is a writable NumPy array from outside the function, so a "
                "replay would upload stale contents",
                at=caller(),
                hint="upload it outside and use the buffer; if it never changes, set "
                "flags.writeable to False, on it and on its base",
            )

    def unwatched(self) -> AbstractContextManager[None]:
        return self._watcher.paused()

    def _check_result(self) -> None:
        for value in walk([self.result], self.recipe):
            if isinstance(value, Iterator | Coroutine | AsyncIterator):
                if id(value) in self._watcher.seen:
                    continue
                if isinstance(value, Coroutine):
                    value.close()  # or Python warns that it was never awaited
                raise CaptureError(
                    f"the function returns a {type(value).__name__}, which would run "
                    "after the recording, and only once",
                    hint="jit a plain function, and return a tuple or a list",
                )

    def _check_host_calls(self) -> None:
        """Raise unless the objects of host calls are still as they were given."""
        if not self._handed_over:
            return
        before = set(self._watcher.seen)
        self._watcher.look_again()
        self._stored_outside = self._watcher.seen.keys() - before
        for value, then, location in self._handed_over:
            now = self.recipe(value)
            if now and not same(tuple(now.parts), tuple(then.parts)):
                is_cell = type(value) is CellType
                what = "variable" if is_cell else type(value).__name__
                raise CaptureError(
                    f"a {what} that this host call uses is changed later, before a "
                    "replay makes the call",
                    at=location,
                    hint="pass its value, or a copy, as an argument of rc.host_call",
                )


def objects_of(call: HostCall) -> list[Any]:
    """The function of a host call, and the arguments that reach it as they are."""
    others = (arg for i, arg in enumerate(call.args) if i not in call.buffers)
    return [call.function, *others]


def _is_recorded(value: Any) -> bool:
    return any(isinstance(part, RecordedBuffer | Var) for part in walk([value]))


def _restore(guard: Guard) -> None:
    owner, key, value = guard.owner, guard.key, guard.value
    if guard.way == _guards.OWN_NAMES:
        return  # each of them has a guard of its own
    if guard.way == _guards.CONTEXT:
        if value is not MISSING:  # only the token of its first `set` could unset it
            owner.set(value)
        return
    key = {_guards.CELL: "cell_contents", _guards.TYPE: "__class__"}.get(guard.way, key)
    if guard.way == _guards.NAME:
        if value is MISSING:
            del owner[key]
        else:
            owner[key] = value
    elif guard.holds():
        return  # another guard on the same attribute has restored it
    elif value is MISSING:
        delattr(owner, key)
    else:
        setattr(owner, key, value)
