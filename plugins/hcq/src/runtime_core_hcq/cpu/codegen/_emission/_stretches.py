"""Writes a long stretch of code as a separate function, to shorten compilation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission._function import Ref
from runtime_core_hcq.cpu.codegen._emission._lanes import Lanes, Recipe, VectorFunction


def write_apart(
    f: VectorFunction, write: Callable[[], Mapping[ir.Value, Lanes]]
) -> dict[ir.Value, Lanes]:
    """Outline the code that `write` writes, and return its values for the caller."""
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
