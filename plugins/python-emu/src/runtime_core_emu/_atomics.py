"""Runs atomics. Threads that update the same element do so in the order of threads."""

from __future__ import annotations

import numpy as np

from runtime_core_emu._chunk import Values
from runtime_core_emu._numbers import apply, bits

# Elements with few updates are handled together, one update of each per turn. An
# element with more updates than this is handled separately, by `_history`.
_MAX_TURNS = 16


def _updated(code: str, old: Values, operands: list[Values]) -> Values:
    if code == "atomic_cas":
        return np.where(bits(old) == bits(operands[0]), operands[1], old)
    if code == "atomic_exchange":
        return operands[0]
    return apply(code.removeprefix("atomic_"), old, operands[0])


def _history(code: str, first: Values, operands: list[Values]) -> Values:
    """Return one element's first value, followed by its value after each update."""
    values = np.concatenate([first, operands[-1]])
    if code == "atomic_add":
        return np.add.accumulate(values, dtype=values.dtype)
    if code == "atomic_cas":
        history = bits(first).tolist()
        for expected, new in zip(*(bits(x).tolist() for x in operands), strict=True):
            history.append(new if history[-1] == expected else history[-1])
        return np.array(history, bits(first).dtype).view(first.dtype)
    # The other ops are associative, so a parallel prefix scan gives the same values.
    for distance in (1 << i for i in range(len(operands[0]).bit_length())):
        values[distance:] = _updated(code, values[:-distance], [values[distance:]])
    return values


def update(code: str, cells: Values, places: Values, operands: list[Values]) -> Values:
    """Apply each thread's update to `cells[place]`, and return the old values."""
    olds = np.empty(len(places), cells.dtype)
    order = np.argsort(places, kind="stable")
    _, starts, counts = np.unique(places[order], return_index=True, return_counts=True)
    is_long = counts > _MAX_TURNS
    for start, count in zip(starts[is_long], counts[is_long], strict=True):
        threads = order[start : start + count]
        place = places[threads[:1]]
        history = _history(code, cells[place], [x[threads] for x in operands])
        olds[threads], cells[place] = history[:-1], history[-1:]
    for turn in range(counts[~is_long].max(initial=0)):
        threads = order[starts[~is_long & (counts > turn)] + turn]
        olds[threads] = old = cells[places[threads]]
        cells[places[threads]] = _updated(code, old, [x[threads] for x in operands])
    return olds
