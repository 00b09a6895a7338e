"""Cutting long code into functions, as LLVM's time grows faster than their length."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._function import Ref
from runtime_core_hcq.cpu.codegen._lanes import Lanes, Recipe, VectorFunction

# It is blocks that cost time. A call is nothing beside this many branches.
_BRANCH, _ACCESS, _LONG = 4, 1, 240


def count_uses(ops: Iterable[ir.Op]) -> Counter[ir.Value]:
    """How often ops, and those within them, use each value."""
    inner = [op for outer in ops for op in outer.walk()]
    yields = (region.yields for op in inner for region in op.regions)
    return Counter(chain(*(op.operands for op in inner), *yields))


def stretches(ops: Iterable[ir.Op]) -> Iterator[tuple[list[ir.Op], bool]]:
    """Runs of ops in order, and whether each should be a function of its own."""
    run: list[ir.Op] = []
    total = 0
    for op in ops:
        weight = sum(map(_weight, op.walk()))
        run.append(op)
        total += weight
        if total >= _LONG:
            # A long op is cut within.
            yield run, weight < _LONG
            run, total = [], 0
    yield run, False


def _weight(op: ir.Op) -> int:
    if op.array and op.array.space == "local":
        return _LONG  # passing its address would take it out of registers
    return _BRANCH if op.regions else _ACCESS * (op.code in ir.ACCESSES)


def write_apart(
    f: VectorFunction, write: Callable[[], Mapping[ir.Value, Lanes]]
) -> dict[ir.Value, Lanes]:
    """Outline what `write` writes, and return its values as the caller has them."""
    inside: dict[ir.Value, Lanes] = {}
    refs: dict[Ref, None] = {}

    def note(ref: Ref) -> Ref:
        if not ref.is_constant:
            refs[ref] = None
        return ref

    def action() -> list[Ref]:
        for value, lanes in write().items():
            spelled = replace(lanes, vector=lanes.vector and f.vector(lanes))
            inside[value] = _map(note, spelled)
        return list(refs)

    returned = f.outlined(action, cold=False)
    outside = dict(zip(refs, returned, strict=True))
    return {v: _map(lambda r: outside.get(r, r), lanes) for v, lanes in inside.items()}


def _map(change: Callable[[Ref], Ref], lanes: Lanes) -> Lanes:
    vector, line, surely = lanes.vector, lanes.line, lanes.surely
    assert not isinstance(vector, Recipe)
    if line:
        valid = line.valid and change(line.valid)
        line = replace(line, base=change(line.base), valid=valid)
    return Lanes(
        lanes.dtype, vector and change(vector), line, surely and change(surely)
    )
