"""What a graph keeps of its recording, so that it can be saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from runtime_core._base._errors import Location
    from runtime_core._commands._commands import Command
    from runtime_core._jit._recorder import Recording
    from runtime_core._symbolic import Trace


class Contents(NamedTuple):
    """`arguments` are the stand-ins, by name: the caller's buffers are not kept."""

    arguments: dict[str, Any]
    trace: Trace
    commands: Sequence[Command]
    locations: Sequence[Location]
    result: Any

    @staticmethod
    def of(recording: Recording) -> Contents:
        return Contents(
            {root.path: root.stand_in for root in recording.signature.roots},
            recording.trace,
            recording.commands,
            recording.locations,
            recording.result,
        )
