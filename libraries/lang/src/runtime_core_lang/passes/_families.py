"""Accesses that differ only by constants, as those of an unrolled tile do.

Comparing every access with every other would take quadratic time. So such accesses form
a *family*, which is compared as one access, with its constants as further digits.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from runtime_core.dtypes import I64, SIGNED
from runtime_core.ir import Builder, Op, Value
from runtime_core.ir.passes import Expr
from runtime_core_lang.passes._digits import Column, Digits
from runtime_core_lang.passes._facts import Facts

# Up to this many accesses are compared one by one, because that proves more.
_MAX_SINGLE = 4
_MAX_TERMS = 8

# The factors of a product, such as those of `w * h`.
_Product: TypeAlias = tuple[Value, ...]
_Polynomial: TypeAlias = Counter[_Product]


class Family(NamedTuple):
    """Accesses whose indices differ from those of `first` only by constants.

    Attributes:
        facts: The comparisons that hold at all of the accesses.
        offsets: For each axis, the multiples of each product by which their indices
            differ from that of `first`.
    """

    first: Op
    facts: Facts
    offsets: Sequence[dict[_Product, set[int]]]


def find_families(digits: Digits, accesses: Sequence[Op]) -> dict[Op, Family]:
    """The family of each access to one array."""
    facts = digits.survey.facts
    identity = {op: (op.indices, op.element, facts[op]) for op in accesses}
    is_few = len(set(identity.values())) <= _MAX_SINGLE
    groups: dict[object, list[Op]] = defaultdict(list)
    for op in accesses:
        groups[identity[op] if is_few else _weights(digits, op)].append(op)
    families: dict[Op, Family] = {}
    for first, *others in groups.values():
        shared = tuple(f for f in facts[first] if all(f in facts[op] for op in others))
        offsets = [
            _offsets(digits, index, [op.indices[axis] for op in others])
            for axis, index in enumerate(first.indices)
        ]
        families |= dict.fromkeys([first, *others], Family(first, shared, offsets))
    return families


def offset_columns(b: Builder, a: Family, c: Family, axis: int) -> Iterator[Column]:
    """By how much the members' offsets along an axis can differ."""
    own, other = a.offsets[axis], c.offsets[axis]
    for product in own | other:
        xs, ys = (offsets.get(product, {0}) for offsets in (own, other))
        unit, most = math.gcd(*xs, *ys), max(max(xs) - min(ys), max(ys) - min(xs))
        factors = (Expr(b, factor).cast(I64) for factor in product)
        weight = reduce(Expr.__mul__, factors, Expr(b, b.const(unit, I64)))
        yield Column(abs(weight), weight.like(most // unit))


def _weights(digits: Digits, access: Op) -> object:
    sums = (digits.split(index, (), set()) for index in access.indices)
    terms = (frozenset((d, w.value) for d, w in s.weights.items()) for s in sums)
    return access.element, *terms


def _offsets(
    digits: Digits, first: Value, others: Sequence[Value]
) -> dict[_Product, set[int]]:
    known: dict[Value, _Polynomial] = {}

    def constant(index: Value) -> _Polynomial:
        return _expand(digits, digits.split(index, (), set()).constant.value, known)

    offsets: dict[_Product, set[int]] = defaultdict(lambda: {0})
    for index in others:
        difference = constant(index).copy()
        difference.subtract(constant(first))
        for product, multiple in difference.items():
            if multiple:
                offsets[product].add(multiple)
    return dict(offsets)


def _expand(
    digits: Digits, value: Value, known: dict[Value, _Polynomial]
) -> _Polynomial:
    """An integer that is fixed for the launch, as a sum of multiples of products."""
    if value in known:
        return known[value]
    b, order = digits.b, digits.order
    order.setdefault(value, len(order))
    op, terms = b.definition_of(value), Counter[_Product]({(value,): 1})
    if (number := b.constant_of(value)) is not None:
        terms = Counter({(): int(number)})
    elif op and op.code == "cast":
        if op.operands[0].dtype in SIGNED and value.dtype == I64:
            terms = _expand(digits, op.operands[0], known)
    elif op and op.code in ("add", "sub", "mul"):
        x, y = (_expand(digits, operand, known) for operand in op.operands)
        result = Counter[_Product]() if op.code == "mul" else x.copy()
        for product, multiple in y.items():
            if op.code != "mul":
                result[product] += multiple if op.code == "add" else -multiple
                continue
            for own, times in x.items():
                factors = sorted(own + product, key=order.__getitem__)
                result[tuple(factors)] += times * multiple
        terms = result if len(result) <= _MAX_TERMS else terms
    return known.setdefault(value, terms)
