"""One instruction, as the function that translates it sees it."""

from __future__ import annotations

from collections.abc import Callable

from ._frame import Frame
from ._literals import HOLDERS, is_literal, literal, literal_bits, width
from ._syntax import Instruction, Unsupported

_SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"t->{name}[{i}]"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for i, axis in enumerate("xyz")
    },
    **{f"%{name}": f"t->{name}" for name in ("laneid", "warpid", "dynamic_smem_size")},
    **dict.fromkeys(("%globaltimer", "%clock", "%clock64"), "ptx_time_ns()"),
    "%lanemask_eq": "(1u << t->laneid)",
    "%lanemask_lt": "((1u << t->laneid) - 1)",
    "%lanemask_le": "((2u << t->laneid) - 1)",
    "%lanemask_ge": "(-(1u << t->laneid))",
    "%lanemask_gt": "(-(2u << t->laneid))",
    "WARP_SZ": "32",
}


class Op:
    """One PTX instruction, which a handler translates to C.

    The handler calls `take` for each modifier that it honours. A modifier that is left
    over is reported as unsupported. In the C that a handler returns, `t` is the thread
    and `r` is its frame of registers.
    """

    def __init__(self, instruction: Instruction, frame: Frame) -> None:
        self.frame, self.line = frame, instruction.line
        self.opcode, self.operands = instruction.opcode, instruction.operands
        self.name, *self.modifiers = instruction.opcode.split(".")

    def take(self, *choices: str) -> str | None:
        """Remove and return the first modifier that is one of these."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise Unsupported(f"it is known only with one of .{', .'.join(choices)}")

    def read(self, operand: str, type: str) -> str:
        """An operand's value, as an expression that can stand beside any operator."""
        holder = HOLDERS[type]
        if isinstance(number := self.frame.names.get(operand), int):
            return f"r[{number}].{holder}"
        if is_literal(operand):
            return literal(operand, type)
        if operand[0] == "!":
            return f"(!{self.read(operand[1:], type)})"
        if operand in _SPECIAL_REGISTERS:
            return f"(({holder}){_SPECIAL_REGISTERS[operand]})"
        name, _, offset = operand.partition("+")
        return f"(({holder})({self.frame.symbol(name).address} + {int(offset or 0)}))"

    def read_bits(self, operand: str, type: str) -> str:
        """Like `read`, but give a float as bits, which preserves a NaN's payload."""
        if type[0] != "f":
            return self.read(operand, type)
        if is_literal(operand):
            operand = str(literal_bits(operand, type))
        return self.read(operand, as_bits(type))

    def sources(self, *types: str) -> list[str]:
        """The operands after the first, which must be as many as `types`."""
        if len(self.operands) != len(types) + 1:
            raise Unsupported(f"it is unknown with {len(self.operands)} operands")
        return list(map(self.read, self.operands[1:], types))

    def write(self, operand: str, type: str, value: str) -> str:
        """Return a statement that sets a register, extending an integer to fill it."""
        if operand == "_":
            return ""
        number, holder = self.frame.names.get(operand), HOLDERS[type]
        if not isinstance(number, int):
            raise Unsupported(f"the destination {operand} is unknown")
        if holder[0] == "f":
            return f"r[{number}].{holder} = {value};"
        return f"r[{number}].u64 = ({holder})({value});"

    def result(self, type: str, value: str) -> str:
        return self.write(self.operands[0], type, value)

    def results(self, type: str, value: str, predicate: str) -> str:
        """Set a destination of the form `d` or `d|p`."""
        first, _, second = self.operands[0].partition("|")
        return self.write(first, type, value) + self.write(
            second or "_", "pred", predicate
        )

    def suspend(self) -> str:
        """The statements that let other threads run."""
        return f"SUSPEND({self.frame.new_number()})"


def as_bits(type: str) -> str:
    return f"b{width(type)}" if type[0] == "f" else type


Handler = Callable[[Op], str]
