"""A capture: one recording as a flat function that checks, binds and replays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runtime_core._graph._batch import BatchedStep
from runtime_core._jit._profile import register
from runtime_core._jit._recorder import Recording
from runtime_core._jit._replay import ReplayWriter
from runtime_core._jit._stats import Stats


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
        batched: BatchedStep,
        stats: Stats,
        on_death: Callable[[Any], None] | None,
        is_single_use: bool = False,
    ) -> None:
        """With `on_death`, the capture has guards, and holds the user's objects weakly.

        It calls `on_death` when one of them has gone, as it can then never match again.
        One that `is_single_use` needs no guards for its start, only for host calls.
        """
        writer = ReplayWriter(recording, batched, on_death)
        self._references = writer.outside.references
        self.match = writer.source.function("args")
        self.entry = writer.finish(stats, is_single_use)
        register(self.entry, writer.probes)
        self.arguments = recording.signature.describe()
        self.changes_state = bool(recording.changes.before(None))

    def needs(self, reference: object) -> str | None:
        """The label of the object, if this is one of the capture's weak references."""
        return next((text for own, text in self._references if own is reference), None)
