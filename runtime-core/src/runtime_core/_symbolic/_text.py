"""How arithmetic on variables is spelled, in messages and in generated code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

SYMBOLS: dict[Callable[..., Any], str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.truediv: "{} / {}",
    operator.floordiv: "{} // {}",
    operator.mod: "{} % {}",
    operator.pow: "{} ** {}",
    operator.and_: "{} & {}",
    operator.or_: "{} | {}",
    operator.xor: "{} ^ {}",
    operator.lshift: "{} << {}",
    operator.rshift: "{} >> {}",
    operator.lt: "{} < {}",
    operator.le: "{} <= {}",
    operator.gt: "{} > {}",
    operator.ge: "{} >= {}",
    operator.eq: "{} == {}",
    operator.ne: "{} != {}",
    operator.neg: "-{}",
    operator.invert: "~{}",
}


def sum_text(factors: Sequence[int], atoms: Any, constant: int) -> str:
    """Spell a weighted sum, such as `2 * n + m - 1`."""
    pairs = zip(factors, atoms, strict=True)
    parts = [atom if n == 1 else f"{n} * {atom}" for n, atom in pairs]
    return " + ".join([*parts, str(constant)] if constant else parts).replace(
        "+ -", "- "
    )
