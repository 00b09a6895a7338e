"""Translating one function into a resumable C function."""

from __future__ import annotations

from collections.abc import Iterator

from . import _collectives, _comparisons, _control, _floats, _integers, _memory
from ._frame import Frame
from ._literals import FLOATS
from ._op import Handler, Op
from ._syntax import Block, Instruction, Label, Registers, Unsupported, Variable

_HANDLERS = {
    **_floats.HANDLERS,
    **_integers.HANDLERS,  # some of the same names, which `_handler` tells apart
    **_comparisons.HANDLERS,
    **_memory.HANDLERS,
    **_collectives.HANDLERS,
    **_control.HANDLERS,
}


def define(frame: Frame) -> str:
    """Return the function in C. Afterwards `frame` says how much memory it needs."""
    number = frame.module.numbers[frame.function.name]
    body = "\n".join(_statements(frame.function.body, frame))
    return (
        f"static int function{number}(register PtxThread *t, register Register *r) {{\n"
        f"switch (r[RESUME_AT].u32) {{\ncase 0:;\n{body}\n}}\nreturn RETURNED;\n}}"
    )


def _statements(block: Block, frame: Frame) -> Iterator[str]:
    with frame.scope():
        for item in block.items:
            if isinstance(item, Label):
                frame.declare_label(item)
        for item in block.items:
            match item:
                case Instruction():
                    yield _statement(item, frame)
                case Label():
                    yield f"{frame.label(item.name).name}:;"
                case Registers():
                    frame.declare_registers(item.names)
                case Variable():
                    frame.declare(item)
                case Block():
                    yield from _statements(item, frame)


def _statement(instruction: Instruction, frame: Frame) -> str:
    op = Op(instruction, frame)
    try:
        text = _handler(op)(op)
        if op.modifiers:
            raise Unsupported(f"the modifier .{op.modifiers[0]} is unknown")
    except Unsupported as error:
        shown = f"{op.opcode} {', '.join(op.operands)}".strip()
        where = f"{frame.function.name}, PTX line {op.line}"
        raise Unsupported(f"{where}: `{shown}`: {error}") from None
    if instruction.guard:
        return f"if ({op.read(instruction.guard, 'pred')}) {{{text}}}"
    return text


def _handler(op: Op) -> Handler:
    if op.name in _floats.HANDLERS and any(name in FLOATS for name in op.modifiers):
        return _floats.HANDLERS[op.name]
    if op.name not in _HANDLERS:
        raise Unsupported("the opcode is unknown")
    return _HANDLERS[op.name]
