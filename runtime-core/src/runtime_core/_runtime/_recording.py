"""Whether this thread runs commands at once, or records them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Protocol

from runtime_core._errors import CaptureError
from runtime_core._symbolic import caller

if TYPE_CHECKING:
    from runtime_core._guards import Guard
    from runtime_core._runtime._commands import Command
    from runtime_core._runtime._device import Device
    from runtime_core._runtime._faults import Faults
    from runtime_core._runtime._memory import Placeholder
    from runtime_core.backend import View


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

    def unwatched(self) -> AbstractContextManager[None]:
        """Stop following the Python that runs, for work that is not the user's."""


class _Thread(threading.local):
    """Each attribute takes as long to read as a twentieth of an eager launch.

    Attributes:
        eager_records: The fault records that fast paths have used. It is empty while
            recording, so a launch that finds its record need not look at `recorder`.
    """

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self.eager_records: dict[Faults, View] = {}


thread = _Thread()


@contextmanager
def recording_into(recorder: Recorder | None) -> Iterator[None]:
    """Send this thread's commands to `recorder`, or with None run them at once."""
    before = thread.recorder, thread.eager_records
    thread.recorder, thread.eager_records = recorder, {}
    try:
        yield
    finally:
        thread.recorder, thread.eager_records = before


@contextmanager
def outside_recording() -> Iterator[None]:
    """For the runtime's own set-up, which is no part of any step."""
    recorder = thread.recorder
    with recorder.unwatched() if recorder else nullcontext(), recording_into(None):
        yield


def refuse_while_recording(what: str, hint: str) -> None:
    """Raise `CaptureError` at the user's line if this thread is recording."""
    if thread.recorder:
        raise CaptureError(
            f"{what} cannot be recorded: nothing has run, and a replay runs no Python",
            at=caller(),
            hint=hint,
        )
