"""Floating-point arithmetic and conversions.

Narrow formats are computed as f64 and rounded once. `.approx` is as exact as C.
"""

from __future__ import annotations

from ._literals import FLOATS, HALVES, HOLDERS, INTEGERS, width
from ._op import Handler, Op

_ROUNDINGS = ("rn", "rz", "rm", "rp")
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_CONVERTIBLE = (*INTEGERS, *FLOATS, "tf32", "e4m3x2", "e5m2x2")

# For each instruction, its number of source operands and its formula in C. `f` is the
# suffix that C's math functions have for the type.
_FORMULAS = {
    "add": (2, "{0} + {1}"),
    "sub": (2, "{0} - {1}"),
    "mul": (2, "{0} * {1}"),
    "div": (2, "{0} / {1}"),
    "fma": (3, "{fma}({0}, {1}, {2})"),
    "mad": (3, "{fma}({0}, {1}, {2})"),
    "neg": (1, "-{0}"),
    "abs": (1, "__builtin_fabs{f}({0})"),
    "rcp": (1, "1 / {0}"),
    "sqrt": (1, "__builtin_sqrt{f}({0})"),
    "rsqrt": (1, "1 / __builtin_sqrt({0})"),
    "sin": (1, "__builtin_sin({0})"),
    "cos": (1, "__builtin_cos({0})"),
    "lg2": (1, "__builtin_log2({0})"),
    "ex2": (1, "__builtin_exp2({0})"),
    "tanh": (1, "__builtin_tanh({0})"),
    "min": (2, "ptx_minimum({0}, {1}, {keeps_nan})"),
    "max": (2, "-ptx_minimum(-{0}, -{1}, {keeps_nan})"),
}
_APPROXIMABLE = ("div", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh")


def numbers(value: str, type: str, flush: bool = False) -> list[str]:
    """Return the one or two numbers that are packed in a value, low bits first."""
    if type in INTEGERS or type == "f64":
        return [value]
    if type == "f32":
        return [f"ptx_flush({value})" if flush else value]
    parts = [value]
    if type.endswith("x2"):
        half = width(type) // 2
        parts = [f"(u{half}){value}", f"{value} >> {half}"]
    flags = "FTZ" if flush else "0"
    return [f"ptx_widen({part}, {_format(type)}, {flags})" for part in parts]


def packed(values: list[str], type: str, flags: str = "0", rounding: str = "rn") -> str:
    """Undo `numbers`. For f32 and f64, C's current rounding mode applies."""
    if type == "f32":
        return f"ptx_finish_f32({values[0]}, {flags})"
    if type == "f64":
        return values[0] if flags == "0" else f"ptx_clamp({values[0]}, {flags})"
    return " | ".join(
        f"ptx_narrow({value}, {_format(type)}, {rounding.upper()}, {flags})"
        f" << {i * width(type) // 2}"
        for i, value in enumerate(values)
    )


def _format(type: str) -> str:
    return type.removesuffix("x2").upper()


def _take_flags(op: Op, *names: str) -> str:
    return " | ".join(name.upper() for name in names if op.take(name)) or "0"


def _rounded_result(op: Op, type: str, values: list[str], flags: str) -> str:
    rounding = op.take(*_ROUNDINGS, *["rna"] * (type == "tf32")) or "rn"
    statement = op.result(type, packed(values, type, flags, rounding))
    if rounding == "rn" or HOLDERS[type][0] != "f":
        return statement
    return f"ptx_set_rounding({rounding.upper()}); {statement} ptx_set_rounding(RN);"


def _arithmetic(op: Op) -> str:
    type = op.need(*FLOATS)
    count, formula = _FORMULAS[op.name]
    accuracy = op.take("approx", "full") if op.name in _APPROXIMABLE else None
    flags = _take_flags(op, "ftz", "sat", "relu")
    flush = "FTZ" in flags
    if type == "f64" and flush:
        return _from_high_word(op, formula)
    if (op.name, accuracy) == ("div", "approx"):
        # The instruction multiplies by a reciprocal, which is 0 for a huge divisor.
        formula = "__builtin_fabsf({1}) > 0x1p126f ? {0} * (0 / {1}) : {0} / {1}"
    suffix = "f" * (type == "f32")
    words = {
        "f": suffix,
        "fma": "ptx_fma_to_odd" if type in HALVES else f"__builtin_fma{suffix}",
        "keeps_nan": int(op.name in ("min", "max") and bool(op.take("NaN"))),
    }
    sources = [numbers(value, type, flush) for value in op.sources(*[type] * count)]
    values = [formula.format(*lane, **words) for lane in zip(*sources, strict=True)]
    return _rounded_result(op, type, values, flags)


def _from_high_word(op: Op, formula: str) -> str:
    """rcp and rsqrt with .approx.ftz.f64, which ignore the low 32 bits."""

    def cut(register: str) -> str:
        return (
            f"{register}.u64 &= {register}.u64 << 1 >> 53 ? ~0ull << 32 : 1ull << 63;"
        )

    (source,) = op.sources("f64")
    return (
        f"{{Register x = {{.f64 = {source}}}; {cut('x')}"
        f" x.f64 = {formula.format('x.f64')}; {cut('x')} {op.result('f64', 'x.f64')}}}"
    )


def _copy_sign(op: Op) -> str:
    type = op.need("f32", "f64")
    sign, size = op.sources(type, type)
    return op.result(type, f"__builtin_copysign{'f' * (type == 'f32')}({size}, {sign})")


def _convert(op: Op) -> str:
    to, source = op.need(*_CONVERTIBLE), op.need(*_CONVERTIBLE)
    bits, signed = width(to), int(to[0] == "s")
    if to in INTEGERS and source in INTEGERS:
        (value,) = op.sources(source)
        limited = f"ptx_limit({value}, {bits}, {signed})"
        return op.result(to, limited if op.take("sat") else value)

    # `.ftz` flushes only f32 values, whether they are the source or the result.
    flush = bool(op.take("ftz"))
    count = 2 if to.endswith("x2") and source == "f32" else 1
    values = [
        number
        for value in reversed(op.sources(*[source] * count))
        for number in numbers(value, source, flush and source == "f32")
    ]
    if to_whole := op.take(*_TO_WHOLE):
        values = [f"__builtin_{_TO_WHOLE[to_whole]}({value})" for value in values]
    if to in INTEGERS:
        op.take("sat")  # A conversion to an integer always saturates.
        nan = 1 << bits - 1 if source == "f64" or bits == 64 else 0
        return op.result(to, f"ptx_to_integer({values[0]}, {bits}, {signed}, {nan:#x})")
    flags = _take_flags(op, "sat", "relu", "satfinite") + " | FTZ" * (
        flush and to == "f32"
    )
    return _rounded_result(op, to, values, flags)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_FORMULAS, _arithmetic),
    "copysign": _copy_sign,
    "cvt": _convert,
}
