"""The commands that a vendor encodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from runtime_core.backend import Argument, Operand, Program, Ring, Signal, Slot, View

Submit: TypeAlias = Callable[[tuple[Argument, ...]], None]


class Patch(NamedTuple):
    """A signed 64-bit value that varies: the table's entry `slot`, plus `addend`."""

    slot: Slot
    addend: int = 0

    def resolve(self, table: Sequence[Argument]) -> int:
        value = table[self.slot.position]
        assert isinstance(value, int)
        return value + self.addend


class Encoder(ABC):
    """Encodes the commands of one queue once, to be submitted many times.

    Any field may be a `Slot`, which each submission's table fills in. An earlier
    submission may still be waiting or running, and must keep its own values. A command
    whose grid or size is 0 does nothing.

    Commands start in order. They also end in order if the driver has `in_order`.
    """

    @abstractmethod
    def barrier(self) -> None:
        """Let this queue see what `poke` has written, by dropping stale cache lines."""

    @abstractmethod
    def wait(self, signal: Signal, value: Patch) -> None:
        """Start nothing more until `signal` is at least `value`.

        Later commands see all that its setter had written or seen. With `maps_host`,
        `signal` may be a `HostSignal`, here and below.
        """

    @abstractmethod
    def signal(self, signal: Signal, value: Patch) -> None:
        """Set `signal` once all earlier commands, signals too, have ended."""

    @abstractmethod
    def exec(
        self,
        program: Program,
        grid: Sequence[int | Slot],
        args: Sequence[Operand | Slot | bool | int | float],
        arena: View | None,
    ) -> None:
        """Run a kernel. Only a compute queue is asked to.

        `arena` is this command's own `argument_nbytes(program)`, if those are not 0.
        The last submission uses it until the queue gets here, so what varies must be
        written by the queue.
        """

    @abstractmethod
    def copy(self, dst: Operand, src: Operand) -> None:
        """Copy `dst.nbytes`, as `memmove` does. Either may be mapped or pinned."""

    @abstractmethod
    def fill(self, dst: Operand, pattern: bytes) -> None:
        """Repeat one element. Only a compute queue is asked to."""

    @abstractmethod
    def timestamp(self, dst: Operand) -> None:
        """Write the time as int64 nanoseconds, once all earlier commands have ended."""

    def post(self, ring: Ring, position: Patch, view: Operand) -> None:
        """Once all earlier commands have ended, do as `Ring.post` does.

        The queue has waited for its turn and for room. Needed only with a transport.
        """
        raise NotImplementedError

    @abstractmethod
    def finish(self) -> Submit:
        """End the encoding, and return the function that submits it with a table.

        That function does not block while the device's timeline is at most 256 behind.
        A submission lives until it has run.
        """
