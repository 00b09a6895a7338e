"""A capture: one recording, compiled to a function that checks and replays a call."""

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

    Args:
        on_death: If given, the capture checks guards and refers to the user's objects
            weakly. It calls `on_death` when one is freed, as it can then never match.
        is_single_use: The capture is replayed once, straight after its recording. It
            checks guards only after host calls.

    Attributes:
        entry: Takes the tuple of arguments, and replays or returns a `Miss`.
        match: Makes the same checks without replaying. Returns None or a `Miss`.
        arguments: A description of each argument by its path, for messages.
        changes_state: Whether a replay changes something outside, as a swap does.
        transcript: What `RUNTIME_CORE_JIT=verify` compares later recordings with.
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
        writer = ReplayWriter(recording, batched, on_death)
        self._references = writer.outside.references
        self.match = writer.source.function("args")
        self.entry = writer.finish(stats, is_single_use)
        register(self.entry, writer.probes)
        self.arguments = recording.signature.describe()
        self.changes_state = bool(recording.changes.before(None))

    def needs(self, reference: object) -> str | None:
        """If `reference` is one of this capture's weak ones, its object's label."""
        return next((text for own, text in self._references if own is reference), None)
