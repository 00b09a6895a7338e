"""Integer arithmetic, logic and bit fields."""

from __future__ import annotations

from ._literals import INTEGERS, width
from ._op import Handler, Op

# The result's type, the sources' types, and the C. "T" is the instruction's own type.
_FORMULAS = {
    "and": ("T", "T T", "{0} & {1}"),
    "or": ("T", "T T", "{0} | {1}"),
    "xor": ("T", "T T", "{0} ^ {1}"),
    "not": ("T", "T", "~{0}"),
    "cnot": ("T", "T", "!{0}"),
    "neg": ("T", "T", "-{0}"),
    "abs": ("T", "T", "{0} < 0 ? -{0} : {0}"),
    "min": ("T", "T T", "{0} < {1} ? {0} : {1}"),
    "max": ("T", "T T", "{0} > {1} ? {0} : {1}"),
    "sad": ("T", "T T T", "{2} + ({0} < {1} ? {1} - {0} : {0} - {1})"),
    # The manual leaves the result unspecified for a divisor of 0. C would trap on that,
    # and on dividing the most negative value by -1, so both are handled first.
    "div": ("T", "T T", "!{1} ? -1 : {signed} && {1} == -1 ? -{0} : {0} / {1}"),
    "rem": ("T", "T T", "!{1} ? -1 : {signed} && {1} == -1 ? 0 : {0} % {1}"),
    "shl": ("T", "T u32", "{1} < {bits} ? (u64){0} << {1} : 0"),
    "shr": ("T", "T u32", "{1} < {bits} ? {0} >> {1} : -({0} < 0)"),
    "popc": ("u32", "T", "ptx_popc({0})"),
    "clz": ("u32", "T", "{bits} - 1 - ptx_highest_bit({0})"),
    "brev": ("T", "T", "ptx_brev({0}, {bits})"),
    "bfe": ("T", "T u32 u32", "ptx_bfe({0}, {1}, {2}, {bits}, {signed})"),
    "bfi": ("T", "T T u32 u32", "ptx_bfi({0}, {1}, {2}, {3}, {bits})"),
    "prmt": ("T", "T T T", "ptx_prmt({0}, {1}, {2})"),
}


def _formula(op: Op) -> str:
    type = op.need(*INTEGERS, "pred")
    result, sources, formula = _FORMULAS[op.name]
    if (op.name, type) == ("not", "pred"):
        formula = "!{0}"
    values = op.sources(*sources.replace("T", type).split())
    value = formula.format(*values, bits=width(type), signed=int(type[0] == "s"))
    return op.result(result.replace("T", type), value)


def _sum(op: Op, type: str, a: str, sign: str, b: str) -> str:
    """Add or subtract, with the carry in and out that the instruction asks for."""
    bits = width(type)
    if op.take("sat"):
        return op.result(type, f"ptx_limit((s128){a} {sign} {b}, {bits}, 1)")
    carry = f" {sign} t->carry" * (op.name in ("addc", "subc", "madc"))
    if not op.take("cc"):
        return op.result(type, f"{a} {sign} {b}{carry}")
    total = f"u128 total = (u128)(u{bits}){a} {sign} (u{bits}){b}{carry};"
    return f"{{{total} t->carry = total >> {bits} & 1; {op.result(type, 'total')}}}"


def _add(op: Op) -> str:
    type = op.need(*INTEGERS)
    a, b = op.sources(type, type)
    return _sum(op, type, a, "+" if op.name.startswith("add") else "-", b)


def _multiply(op: Op) -> str:
    type, part = op.need(*INTEGERS), op.need("lo", "hi", "wide")
    bits = width(type)
    wide = f"{type[0]}{2 * bits}"
    result = wide if part == "wide" else type
    adds = op.name.startswith("mad")
    a, b, *c = op.sources(type, type, *[result] * adds)
    if op.name.endswith("24"):
        a, b, bits = f"({a} << 8 >> 8)", f"({b} << 8 >> 8)", 16
    # Multiply in at least 64 bits, so C does not promote unsigned 16-bit values to int.
    product = f"(({wide if bits == 64 and part != 'lo' else type[0] + '64'}){a} * {b})"
    if part == "hi":
        product = f"(({type})({product} >> {bits}))"
    return _sum(op, result, product, "+", c[0]) if adds else op.result(result, product)


def _find_bit(op: Op) -> str:
    type = op.need(*INTEGERS)
    (a,) = op.sources(type)
    found = f"ptx_highest_bit({a} < 0 ? ~{a} : {a})"
    if op.take("shiftamt"):
        found = f"{found} == ~0u ? ~0u : {width(type) - 1} - {found}"
    return op.result("u32", found)


def _funnel_shift(op: Op) -> str:
    type = op.need("b32")
    low, high, c = op.sources(type, type, "u32")
    count = (
        f"({c} & 31)"
        if op.need("wrap", "clamp") == "wrap"
        else f"({c} < 32 ? {c} : 32)"
    )
    shift = f"<< {count} >> 32" if op.need("l", "r") == "l" else f">> {count}"
    return op.result(type, f"((u64){high} << 32 | {low}) {shift}")


def _look_up(op: Op) -> str:
    type = op.need("b32")
    a, b, c, table = op.sources(type, type, type, type)
    rows = (
        f"({'~' * (~i >> 2 & 1)}{a} & {'~' * (~i >> 1 & 1)}{b} & {'~' * (~i & 1)}{c}"
        f" & -({table} >> {i} & 1))"
        for i in range(8)
    )
    return op.result(type, " | ".join(rows))


def _dot(op: Op) -> str:
    kinds = op.need("u32", "s32")[0], op.need("u32", "s32")[0]
    a, b, c = op.sources("b32", "b32", "b32")
    products = (
        f"({kinds[0]}8)({a} >> {shift}) * ({kinds[1]}8)({b} >> {shift})"
        for shift in range(0, 32, 8)
    )
    return op.result("b32", " + ".join([c, *products]))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_FORMULAS, _formula),
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mad", "madc", "mul24", "mad24"), _multiply),
    "bfind": _find_bit,
    "shf": _funnel_shift,
    "lop3": _look_up,
    "dp4a": _dot,
}
