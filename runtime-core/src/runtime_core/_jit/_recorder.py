"""Recording one call of a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from runtime_core import _guards
from runtime_core._errors import CaptureError, Location
from runtime_core._guards import MISSING, Guard
from runtime_core._jit._signature import Signature
from runtime_core._jit._tree import Container
from runtime_core._jit._watch import Watcher, root_array
from runtime_core._runtime._buffer import RecordedBuffer
from runtime_core._runtime._commands import Command
from runtime_core._runtime._device import Device
from runtime_core._runtime._memory import Placeholder, invent_address
from runtime_core._runtime._recording import recording_into
from runtime_core._symbolic import Trace, Var, caller


class Recording:
    """What one call did. It is the thread's recorder while `run` lasts.

    Attributes:
        locations: The user's line for each command.
        temporaries: The memory that the function allocated.
        single_use: Why the next call must not reuse this recording, if it must not.
    """

    signature: Signature

    def __init__(self) -> None:
        self.trace = Trace()
        self.commands: list[Command] = []
        self.locations: list[Location] = []
        self.temporaries: list[Placeholder] = []
        self.result: Any = None
        self.guards: list[Guard] = []
        self.kernel_guards: dict[int, Guard] = {}
        self.single_use: str | None = None
        self._watcher = Watcher()

    def run(
        self,
        function: Callable[..., Any],
        describe: Callable[[Trace], Signature],
        call: Callable[[list[Any]], Any],
    ) -> None:
        """Record `call(stand-ins)`, which calls `function`."""
        watcher = self._watcher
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
        signature.ensure_unchanged()
        if leaked:
            raise CaptureError(
                f"the function rebinds {leaked[0].label} to a value that exists only "
                "while it is being recorded",
                hint="return the value and assign it outside, or copy it into a buffer "
                "that was made outside",
            )
        if rebound:
            self.single_use = f"the function rebinds {rebound[0].label}"
        elif watcher.interrupted:
            self.single_use = "a debugger took over the tracing that finds guards"

    def close(self) -> None:
        """Make stand-ins that have escaped unusable, and let go of all objects."""
        self.trace.is_open = False
        vars(self).clear()

    def is_outside(self, value: object) -> bool:
        """Whether an object is known to have existed before the call."""
        return self._watcher.has_seen(value)

    def add(self, command: Command) -> None:
        self.commands.append(command)
        self.locations.append(caller())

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
        is_writable = not isinstance(array, np.ndarray) or array.flags.writeable
        label = self._watcher.arrays.get(id(root_array(array)))
        if label and is_writable:
            raise CaptureError(
                f"{label} is a writable NumPy array from outside the function, so a "
                "replay would upload stale contents",
                at=caller(),
                hint="upload it outside and use the buffer; if it never changes, set "
                "its flags.writeable to False",
            )

    def unwatched(self) -> AbstractContextManager[None]:
        return self._watcher.paused()


def leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """The items of nested containers, down to a depth that stops cycles."""
    container = Container.of(value) if depth < 16 else None
    if container is None:
        yield value
        return
    for item in container.items(value):
        yield from leaves(item, depth + 1)


def _is_recorded(value: Any) -> bool:
    return any(isinstance(leaf, RecordedBuffer | Var) for leaf in leaves(value))


def _restore(guard: Guard) -> None:
    owner, key, value = guard.owner, guard.key, guard.value
    if guard.way == _guards.CELL:
        key = "cell_contents"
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
