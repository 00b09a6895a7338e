"""Counts what each source line of a kernel would cost on a GPU."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from runtime_core import ir
from runtime_core_emu._chunk import Active, Chunk, Values
from runtime_core_emu._observers import Observer, observing

_ARITHMETIC = ir.PURE - ir.POSITIONS - {"const", "shape", "bitcast"}
_BANKS, _BANK_NBYTES, _SECTOR_NBYTES = 32, 4, 32
_HEADINGS = (
    "arithmetic",
    "global B",
    "shared B",
    "divergent",
    "conflicts",
    "uncoalesced",
)


@dataclass
class LineCounts:
    """The counts for one source line, summed over all threads and launches.

    Attributes:
        arithmetic: Ops on numbers, counted once for each thread. An `mma` counts as
            2mnk for each subgroup.
        global_nbytes: Bytes read from and written to buffers. An atomic does both.
        shared_nbytes: The same for shared arrays.
        divergent: How often the lanes of a subgroup went different ways at a branch or
            at the end of a loop.
        bank_conflicts: The extra passes over shared memory that were needed because
            lanes used the same bank. The model has 32 lanes and 32 banks of 4 bytes.
        uncoalesced: How often a subgroup touched more 32-byte sectors of a buffer than
            it could have if the bytes had been consecutive.
    """

    arithmetic: int = 0
    global_nbytes: int = 0
    shared_nbytes: int = 0
    divergent: int = 0
    bank_conflicts: int = 0
    uncoalesced: int = 0


def _distinct(owners: Values, offsets: Values, nbytes: int, unit: int) -> Values:
    """Return the distinct (owner, block) pairs that accesses of `nbytes` touch.

    An owner is the number of a set of lanes, and a block is `unit` bytes of memory.
    """
    reach = np.array([*range(0, nbytes, unit), nbytes - 1])
    units = ((offsets[:, None] + reach) // unit).ravel()
    span = units.max() + 1
    return np.stack(
        np.divmod(np.unique(owners.repeat(len(reach)) * span + units), span)
    )


def _bank_conflicts(owners: Values, offsets: Values, nbytes: int) -> int:
    owners, words = _distinct(owners, offsets, nbytes, _BANK_NBYTES)
    loads = np.zeros((owners.max() + 1, _BANKS), int)
    np.add.at(loads, (owners, words % _BANKS), 1)
    return int((loads.max(axis=1) - -(-loads.sum(axis=1) // _BANKS)).sum())


def _uncoalesced(owners: Values, offsets: Values, nbytes: int) -> int:
    sectors = np.bincount(_distinct(owners, offsets, nbytes, _SECTOR_NBYTES)[0])
    moved = np.bincount(_distinct(owners, offsets, 1, 1)[0]) * nbytes
    # Allow one more sector, as consecutive bytes may start in the middle of one.
    return int((sectors > -(-moved // _SECTOR_NBYTES) + 1).sum())


class Counts(Observer):
    """The result of `count`. Printing it shows a table with the source lines.

    Attributes:
        lines: The counts of each source line, by file name and line number.
    """

    def __init__(self) -> None:
        self.lines: dict[tuple[str, int], LineCounts] = {}

    @property
    def total(self) -> LineCounts:
        """The sums over all lines."""
        return LineCounts(
            *map(sum, zip(*map(astuple, self.lines.values()), strict=True))
        )

    def __str__(self) -> str:
        rows = [" ".join(f"{heading:>11}" for heading in _HEADINGS)]
        for (file, line), counts in sorted(self.lines.items()):
            figures = " ".join(f"{n or '':>11}" for n in astuple(counts))
            source = linecache.getline(file, line).strip()
            rows.append(f"{figures}  {Path(file).name}:{line}: {source}")
        return "\n".join(rows)

    def _add(self, op: ir.Op, field: str, amount: int) -> None:
        if amount:
            counts = self.lines.setdefault(op.location[:2], LineCounts())
            setattr(counts, field, getattr(counts, field) + int(amount))

    def _ran(
        self,
        op: ir.Op,
        chunk: Chunk,
        mask: Values,
        operands: Sequence[Values],
        results: Sequence[Values],
    ) -> None:
        threads = int(np.broadcast_to(mask, chunk.shape).sum())
        if isinstance(mma := op.attribute, ir.Mma):
            self._add(
                op, "arithmetic", threads // chunk.width * 2 * mma.m * mma.n * mma.k
            )
        elif op.code in _ARITHMETIC:
            self._add(op, "arithmetic", threads)

    def _decided(self, op: ir.Op, chunk: Chunk, mask: Values, taken: Values) -> None:
        yes, no = (chunk.by_subgroup(mask & s, False).any(-1) for s in (taken, ~taken))
        self._add(op, "divergent", int(np.sum(yes & no)))

    def _touched(self, op: ir.Op, active: Active, offsets: Values) -> None:
        space, chunk = op.target.space, active.chunk
        if space not in ("global", "shared") or not len(offsets):
            return
        nbytes = op.width * op.element.itemsize
        self._add(
            op, f"{space}_nbytes", len(offsets) * nbytes * (1 + (op.code in ir.ATOMICS))
        )
        lanes = _BANKS if space == "shared" else chunk.width
        per_group = -(-chunk.shape[1] // lanes)
        owners = active.pick(
            (chunk.group - chunk.groups.start) * per_group + chunk.local // lanes
        )
        if space == "shared":
            self._add(op, "bank_conflicts", _bank_conflicts(owners, offsets, nbytes))
        else:
            self._add(op, "uncoalesced", _uncoalesced(owners, offsets, nbytes))


def count() -> AbstractContextManager[Counts]:
    """Count the work of kernels on `emu`, in `with emu.count() as counts:`.

    It covers the launches and replays that the calling thread makes inside the block.
    """
    return observing(Counts())
