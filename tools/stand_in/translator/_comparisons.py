"""Comparing and selecting."""

from __future__ import annotations

from ._floats import numbers, packed
from ._literals import FLOATS, INTEGERS, width
from ._op import Handler, Op, as_bits

_RELATIONS = {
    "eq": "{0} == {1}",
    "ne": "{0} < {1} || {0} > {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "lo": "{0} < {1}",
    "ls": "{0} <= {1}",
    "hi": "{0} > {1}",
    "hs": "{0} >= {1}",
    "equ": "!({0} < {1} || {0} > {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "!__builtin_isunordered({0}, {1})",
    "nan": "__builtin_isunordered({0}, {1})",
}
_COMBINERS = {"and": "&", "or": "|", "xor": "^"}
_CLASSES = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0})",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "__builtin_isnormal({0}) || {0} == 0",
    "subnormal": "__builtin_fpclassify(0, 0, 0, 1, 0, {0})",
}


def _outcomes(op: Op, type: str) -> tuple[str, str]:
    """Return the two predicates of a comparison.

    For a pair of halves there is one for each half. Otherwise they are the result and
    its negation.
    """
    relation, flush = _RELATIONS[op.need(*_RELATIONS)], bool(op.take("ftz"))
    combiner = op.take(*_COMBINERS)
    a, b, *c = op.sources(type, type, *["pred"] * bool(combiner))
    lanes = zip(numbers(a, type, flush), numbers(b, type, flush), strict=True)
    found = [f"({relation.format(*lane)})" for lane in lanes]
    first, second = found if len(found) == 2 else (found[0], f"!{found[0]}")
    rest = f" {_COMBINERS[combiner]} {c[0]}" if combiner else ""
    return f"({first}{rest})", f"({second}{rest})"


def _set_predicate(op: Op) -> str:
    first, second = _outcomes(op, op.need(*INTEGERS, *FLOATS))
    if "|" not in op.operands[0]:
        return op.result("pred", first)
    return f"{{u8 p = {first}, q = {second}; {op.results('pred', 'p', 'q')}}}"


def _set(op: Op) -> str:
    to, source = op.need(*INTEGERS, *FLOATS), op.need(*INTEGERS, *FLOATS)
    outcomes = list(_outcomes(op, source))[: 1 + source.endswith("x2")]
    if to in FLOATS:
        return op.result(to, packed(outcomes, to))
    bits = width(to) // len(outcomes)
    masks = (f"(u64)(u{bits})-{o} << {i * bits}" for i, o in enumerate(outcomes))
    return op.result(to, " | ".join(masks))


def _select(op: Op) -> str:
    type = op.need(*INTEGERS, "f32", "f64")
    a, b = (op.read_bits(operand, type) for operand in op.operands[1:3])
    if op.name == "selp":
        condition = op.read(op.operands[3], "pred")
    else:
        tested = op.need("s32", "f32")
        (c,) = numbers(op.read(op.operands[3], tested), tested, bool(op.take("ftz")))
        condition = f"{c} >= 0"
    return op.result(as_bits(type), f"{condition} ? {a} : {b}")


def _test(op: Op) -> str:
    test = _CLASSES[op.need(*_CLASSES)].format(*op.sources(op.need("f32", "f64")))
    return op.result("pred", f"!!({test})")


HANDLERS: dict[str, Handler] = {
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select,
    "testp": _test,
}
