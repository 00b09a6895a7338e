"""Moves, addresses, loads, stores and atomics."""

from __future__ import annotations

from ._floats import numbers, packed
from ._frame import Symbol
from ._literals import FLOATS, HOLDERS, INTEGERS, is_literal, width
from ._op import Handler, Op, as_bits
from ._syntax import Unsupported, elements

_SPACES = {
    "global": "GLOBAL",
    "const": "GLOBAL",
    "shared": "SHARED",
    "shared::cta": "SHARED",
    "local": "LOCAL",
    "param": "PARAM",
    "param::entry": "PARAM",
    "param::func": "PARAM",
}
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_SCOPES = ("cta", "cluster", "gpu", "sys")
_ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
_HINTS = (
    *("weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"),
    *("L1::evict_first", "L1::evict_last", "L1::evict_normal", "L1::no_allocate"),
    *("L2::64B", "L2::128B", "L2::256B"),
)
_UPDATES = {
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
    "add": "old + {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "min": "old < {0} ? old : {0}",
    "max": "old > {0} ? old : {0}",
}


def _move(op: Op) -> str:
    type = op.need(*INTEGERS, "f32", "f64", "pred")
    targets, sources = map(elements, op.operands)
    if len(targets) == len(sources) == 1:
        return op.write(targets[0], as_bits(type), op.read_bits(sources[0], type))
    bits = width(type) // max(len(targets), len(sources))
    if len(targets) == 1:
        parts = (op.read(source, f"b{bits}") for source in sources)
        whole = " | ".join(f"(u64){part} << {i * bits}" for i, part in enumerate(parts))
        return op.write(targets[0], as_bits(type), whole)
    writes = (
        op.write(target, f"b{bits}", f"whole >> {i * bits}")
        for i, target in enumerate(targets)
    )
    return f"{{u64 whole = {op.read_bits(op.operands[1], type)}; {''.join(writes)}}}"


def _convert_address(op: Op) -> str:
    type, space = op.need("u32", "u64"), _SPACES[op.need(*_SPACES)]
    (address,) = op.sources(type)
    to_space = op.take("to")
    if space == "GLOBAL":
        return op.result(type, address)
    if to_space:
        return op.result(type, f"{address} - WINDOW({space})")
    return op.result(type, f"(u32){address} + WINDOW({space})")


def _is_in_space(op: Op) -> str:
    space = _SPACES[op.need("global", "shared", "shared::cta", "local")]
    return op.result("pred", f"ptx_space_of({op.sources('u64')[0]}) == {space}")


def _address(op: Op, operand: str, nbytes: int) -> tuple[str, str, str]:
    """An access's space, its address, and the expression of a checked pointer to it."""
    space = _SPACES.get(op.take(*_SPACES) or "", "GENERIC")
    base, _, after = operand[1:-1].partition("+")
    offset = int(after or "0", 0)
    if is_literal(base) or isinstance(op.frame.names.get(base), int):
        address = f"{op.read(base, 'u64')} + {offset}"
    else:
        symbol = op.frame.symbol(base)
        address, own = f"{symbol.address} + {offset}", _SPACES[symbol.space]
        if space == "GENERIC" or (space, own) == ("PARAM", "LOCAL"):
            space = own
        if space == own == "PARAM" and _is_within(symbol, offset, nbytes):
            return space, address, f"(t->parameters + {address})"
    return space, address, f"ptx_access(t, {space}, {address}, {nbytes}, {op.line})"


def _is_within(symbol: Symbol, offset: int, nbytes: int) -> bool:
    return (
        0 <= offset <= symbol.nbytes - nbytes and (symbol.start + offset) % nbytes == 0
    )


def _take_order(op: Op) -> bool:
    """Consume an access's ordering modifiers, and return whether it synchronises.

    Every access takes effect at once here, which satisfies any ordering.
    """
    op.take(*_SCOPES)
    while op.take(*_HINTS):
        pass
    return bool(op.take(*_ORDERS))


def _transfer(op: Op) -> str:
    type = op.need(*INTEGERS, "f32", "f64")
    count = _VECTORS.get(op.take(*_VECTORS) or "", 1)
    loads = op.name != "st"
    data, place = op.operands if loads else reversed(op.operands)
    parts, holder = elements(data), HOLDERS[as_bits(type)]
    if len(parts) != count:
        raise Unsupported(f"it is unknown with {len(parts)} values")
    # This thread may be spinning until another writes the address, so let others run.
    pause = op.suspend() if _take_order(op) else ""
    *_, pointer = _address(op, place, count * width(type) // 8)
    moves = "".join(
        op.write(part, as_bits(type), f"p[{i}]")
        if loads
        else f"p[{i}] = {op.read_bits(part, type)};"
        for i, part in enumerate(parts)
    )
    return f"{pause}{{register {holder} *p = ({holder} *){pointer}; {moves}}}"


def _atomic(op: Op) -> str:
    type, update = op.need(*INTEGERS, *FLOATS), op.need(*_UPDATES)
    _take_order(op)
    target, place, *operands = ["_"] * (op.name == "red") + op.operands
    space, address, pointer = _address(op, place, width(type) // 8)
    values = [op.read(operand, type) for operand in operands]
    if type in INTEGERS:
        new = _UPDATES[update].format(*values)
    elif update != "add":
        raise Unsupported("only .add is known on floats")
    elif type == "f32":
        # The instruction flushes subnormals in global memory, but not in shared memory.
        where = f"ptx_space_of({address})" if space == "GENERIC" else space
        flushed, kept = (_float_sum(values[0], type, flush) for flush in (True, False))
        new = f"{where} == SHARED ? {kept} : {flushed}"
    else:
        op.take("noftz")
        new = _float_sum(values[0], type, False)
    # Others may run first, so that a loop of compare-and-swap really has to retry.
    return (
        f"{op.suspend()}{{{HOLDERS[type]} *p = {pointer}, old;"
        f" ptx_lock_atomics(); old = *p; *p = {new}; ptx_unlock_atomics();"
        f" {op.write(target, type, 'old')}}}"
    )


def _float_sum(value: str, type: str, flush: bool) -> str:
    lanes = zip(numbers("old", type, flush), numbers(value, type, flush), strict=True)
    return packed([f"{a} + {b}" for a, b in lanes], type, "FTZ" if flush else "0")


def _fence(op: Op) -> str:
    op.take("gl")
    _take_order(op)
    return "__atomic_thread_fence(__ATOMIC_SEQ_CST);"


HANDLERS: dict[str, Handler] = {
    "mov": _move,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    **dict.fromkeys(("ld", "ldu", "st"), _transfer),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("membar", "fence"), _fence),
}
