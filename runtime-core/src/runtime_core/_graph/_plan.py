"""Memory planning: temporaries that are never live together share bytes."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from runtime_core._api._device import Device
from runtime_core._commands._commands import Command
from runtime_core._device._memory import Placeholder, invent_address

_ALIGNMENT = 64


@dataclass
class Arena:
    """The one allocation that holds a device's temporaries during a replay."""

    nbytes: int = 0
    address: int = field(default_factory=invent_address)
    # (offset, size) of each free range, in order, none adjacent to another.
    _holes: list[tuple[int, int]] = field(default_factory=list)

    def take(self, nbytes: int) -> int:
        """The offset of a range: the tightest hole, else new bytes at the end."""
        fitting = [hole for hole in self._holes if hole[1] >= nbytes]
        if fitting:
            offset, size = hole = min(fitting, key=lambda hole: hole[1])
            self._holes.remove(hole)
            if size > nbytes:
                insort(self._holes, (offset + nbytes, size - nbytes))
            return offset
        offset = self.nbytes
        if self._holes and sum(self._holes[-1]) == self.nbytes:
            offset = self._holes.pop()[0]
        self.nbytes = offset + nbytes
        return offset

    def give_back(self, offset: int, nbytes: int) -> None:
        holes = self._holes
        i = bisect_left(holes, (offset, 0))
        if i < len(holes) and holes[i][0] == offset + nbytes:
            nbytes += holes.pop(i)[1]
        if i and sum(holes[i - 1]) == offset:
            i -= 1
            offset, nbytes = holes[i][0], holes.pop(i)[1] + nbytes
        holes.insert(i, (offset, nbytes))


class Plan:
    """Where each temporary lies. It is live from its first use to its last.

    Attributes:
        unplanned_nbytes: What the temporaries would need without sharing.
    """

    def __init__(
        self, commands: Sequence[Command], temporaries: Iterable[Placeholder]
    ) -> None:
        self.arenas: dict[Device, Arena] = defaultdict(Arena)
        self.offsets: dict[Placeholder, int] = {}
        self.unplanned_nbytes = 0
        sizes = {
            t: max(_ALIGNMENT, t.nbytes + -t.nbytes % _ALIGNMENT) for t in temporaries
        }
        if not sizes:
            return
        used = [
            dict.fromkeys(
                memory
                for buffer, _, _ in command.uses()
                if isinstance(memory := buffer._storage, Placeholder)
                and memory in sizes
            )
            for command in commands
        ]
        last_use = {memory: i for i, memories in enumerate(used) for memory in memories}
        for i, memories in enumerate(used):
            for memory in memories:
                if memory not in self.offsets:
                    self.offsets[memory] = self.arenas[memory.device].take(
                        sizes[memory]
                    )
                    self.unplanned_nbytes += sizes[memory]
            for memory in memories:
                if last_use[memory] == i and memory.device.capabilities.reuse_memory:
                    self.arenas[memory.device].give_back(
                        self.offsets[memory], sizes[memory]
                    )
