"""`RUNTIME_CORE_JIT=verify`: comparing a new recording with the one that is cached."""

from __future__ import annotations

import hashlib
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from runtime_core._errors import CaptureError, Location
from runtime_core._jit._explain import Namer
from runtime_core._jit._recorder import Recording, leaves
from runtime_core._runtime._buffer import Buffer
from runtime_core._runtime._commands import Command, Copy, HostCall, Launch
from runtime_core._runtime._memory import Storage


class Line(NamedTuple):
    """A command or the result. `detail` has what its text does not show."""

    text: str
    detail: tuple[object, ...]
    location: Location | None


def transcribe(recording: Recording) -> list[Line]:
    """All that a replay of a recording would do."""
    namer = Namer(recording)
    lines = [
        Line(namer.command(command), _detail(command), location)
        for command, location in zip(
            recording.commands, recording.locations, strict=True
        )
    ]
    results = list(leaves(recording.result))
    text = f"return {', '.join(map(namer.value, results))}"
    return [*lines, Line(text, tuple(map(_identity, results)), None)]


def _identity(value: Any) -> object:
    if isinstance(value, Buffer):
        return id(value._storage) if isinstance(value._storage, Storage) else None
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).digest()
    return None


def _detail(command: Command) -> tuple[object, ...]:
    if isinstance(command, Copy) and command.is_upload:
        return _identity(command.dst), _identity(command.src.numpy())
    memory = tuple(_identity(buffer) for buffer, _, _ in command.uses())
    if isinstance(command, Launch):
        return command.kernel.program, *memory
    if isinstance(command, HostCall):
        return getattr(command.function, "__code__", None), command.writes, *memory
    return memory


def compare(name: str, cached: list[Line], fresh: list[Line]) -> None:
    """Raise `CaptureError` at the first difference."""
    nothing = Line("nothing", (), None)
    for i, (old, new) in enumerate(zip_longest(cached, fresh, fillvalue=nothing)):
        if old[:2] != new[:2]:
            unseen = " with another buffer, constant or kernel" * (old.text == new.text)
            raise CaptureError(
                f"a replay of {name} would be stale at command {i}\n"
                f"  captured: {old.text}\n  now:      {new.text}{unseen}",
                at=new.location or old.location,
                hint="the function depends on something that no guard sees, such as a "
                "container changed in place, a clock or a random number; pass that in "
                "as an argument",
            )
