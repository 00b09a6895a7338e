"""What queue-based hardware supplies: a timeline signal and a command encoder."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from runtime_core.backend import Argument, Operand, Program, Slot

Submit: TypeAlias = Callable[[tuple[Argument, ...]], None]


class Timeline(ABC):
    """A 64-bit signal that a device advances by one for each finished submission."""

    @abstractmethod
    def promised(self) -> int:
        """The value that the signal will have once all submissions so far are done."""

    @abstractmethod
    def value(self) -> int:
        """The value now."""

    @abstractmethod
    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        """Block until the signal reaches `value`; False if time ran out first.

        Any thread may call this. On success the host sees all that the work wrote.

        Raises:
            DeviceLost: The device has failed. Later waits report the same cause.
        """


class ComputeQueue(ABC):
    """Encodes commands once, to be submitted many times and run in order.

    Any field may be a `Slot`, which is patched from each submission's table. A command
    whose grid or size is 0 does nothing. One thread encodes; any thread may submit.
    """

    @abstractmethod
    def exec(
        self,
        program: Program,
        grid: Sequence[int | Slot],
        args: Sequence[Operand | Slot | bool | int | float],
    ) -> None:
        """Run a kernel."""

    @abstractmethod
    def copy(self, dst: Operand, src: Operand) -> None:
        """Copy between views that may overlap."""

    @abstractmethod
    def fill(self, dst: Operand, pattern: bytes) -> None:
        """Repeat one element."""

    @abstractmethod
    def timestamp(self) -> Callable[[], float]:
        """Note the time. The result reads it, in seconds, once the queue has run."""

    @abstractmethod
    def finish(self) -> Submit:
        """End the encoding, and return the function that submits it with a table.

        A submission advances the timeline, and lives until it has run.
        """
