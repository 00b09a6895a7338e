"""Whether this thread runs commands at once, or records them."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

from runtime_core._base._caller import caller
from runtime_core._base._errors import CaptureError

if TYPE_CHECKING:
    from runtime_core._api._device import Device
    from runtime_core._base._guard import Guard
    from runtime_core._commands._commands import Command
    from runtime_core._device._faults import Faults, Issuer
    from runtime_core._device._memory import Placeholder


class Recorder(Protocol):
    """What the runtime needs from the JIT while a function is being recorded.

    Attributes:
        unlogged: The numbers of the commands that stay out of the debug log.
    """

    commands: list[Command]
    unlogged: list[range]

    def add(self, command: Command) -> None:
        """Take a validated command instead of running it."""

    def add_guards(self, guards: Iterable[Guard]) -> None:
        """Make the capture depend on what a kernel read when it was compiled."""

    def temporary(self, device: Device, nbytes: int) -> Placeholder:
        """Stand in for memory that each replay will supply."""

    def wait(self, device: Device) -> None:
        """Note a call of `synchronize`, which has nothing of the step to wait for."""

    def unwatched_trace(self) -> Any:
        """The trace function for work that is not the user's, and is not followed."""


class _Thread(threading.local):
    """Each attribute takes as long to read as a twentieth of an eager launch.

    Attributes:
        issuers: This thread's, for the devices that fast paths have used. It is empty
            while recording, so a launch that finds one need not look at `recorder`.
    """

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self.issuers: dict[Faults, Issuer] = {}


thread = _Thread()


def record_into(recorder: Recorder, function: Callable[[], None]) -> None:
    """Send to `recorder` the commands that a function issues on this thread.

    This is no context manager, as Ctrl-C can strike before one of those has cleaned up.
    """
    before = thread.recorder, thread.issuers
    try:
        thread.recorder, thread.issuers = recorder, {}
        function()
    finally:
        thread.recorder, thread.issuers = before


class outside_recording:
    """For the runtime's own set-up, which is no part of any step.

    As a generator, one that Ctrl-C has abandoned would bring back a dead recorder
    whenever it was collected.
    """

    def __enter__(self) -> None:
        self._before = thread.recorder, thread.issuers, sys.gettrace()
        if thread.recorder:
            sys.settrace(thread.recorder.unwatched_trace())
            thread.recorder, thread.issuers = None, {}

    def __exit__(self, *_: object) -> None:
        if self._before[0]:
            thread.recorder, thread.issuers, trace = self._before
            sys.settrace(trace)


def refuse_while_recording(what: str, hint: str) -> None:
    """Raise `CaptureError` at the user's line if this thread is recording."""
    if thread.recorder:
        raise CaptureError(
            f"{what} cannot be recorded: nothing has run, and a replay runs no Python",
            at=caller(),
            hint=hint,
        )
