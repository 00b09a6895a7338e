"""Parsing PTX as NVRTC writes it. ptxas has accepted it, so it is well formed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from math import prod


class Unsupported(Exception):
    """The PTX has something that the stand-in does not know."""


@dataclass
class Instruction:
    line: int
    guard: str | None  # a predicate, perhaps after "!"
    opcode: str  # with its modifiers
    operands: list[str]  # with no spaces


@dataclass
class Label:
    name: str
    targets: list[str] | None = None  # if it names a table for brx.idx


@dataclass
class Registers:
    names: list[str]


@dataclass
class Variable:
    name: str
    space: str
    type: str
    alignment: int
    nbytes: int
    extern: bool
    values: list[str]


@dataclass
class Block:
    items: list[Instruction | Label | Registers | Variable | Block]


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, list[int]]
    body: Block


@dataclass
class Module:
    header: dict[str, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)


_IGNORED = re.compile(r"//[^\n]*|/\*.*?\*/|\.section\s+\.debug_.*?\}", re.DOTALL)
_STATEMENT = re.compile(
    r"""\s*(?:
        (?P<brace>[{}])
      | (?P<header>\.(?:version|target|address_size|file|loc)\b[^\n]*)
      | (?P<function>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b[^{;]*[{;])
      | (?P<label>[\w$%]+)\s*:(?!:)
      | (?P<other>[^;]*);
    )""",
    re.VERBOSE,
)
_FUNCTION = re.compile(
    r".*?\.(entry|func)\s*(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?(.*)\{", re.DOTALL
)
_VARIABLE = re.compile(
    r"""(?P<linkage>\.(?:visible|extern|weak|common)\s+)?
        \.(?P<space>global|const|shared|local|param)\s*
        (?:\.align\s+(?P<alignment>\d+)\s*)?
        \.(?P<type>[bsuf](?:8|16|32|64))\s+
        (?:\.ptr\s*(?:\.global\s*)?(?:\.align\s+\d+\s*)?)?
        (?P<name>[\w$%]+)\s*(?P<shape>(?:\[\d*\])*)\s*(?:=(?P<values>.*))?""",
    re.VERBOSE | re.DOTALL,
)
_REGISTERS = re.compile(
    r"\.reg\s*\.(?:pred|[bsuf](?:8|16|32|64)|f16x2)\s+(.*)", re.DOTALL
)
_INSTRUCTION = re.compile(r"(?:@(!?\s*[\w$%]+)\s+)?([a-z][\w.:]*)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{.*?\}|\(.*?\)|\[.*?\]|[^,]+")


def parse(ptx: str) -> Module:
    text = _IGNORED.sub(lambda ignored: "\n" * ignored[0].count("\n"), ptx).rstrip()
    module, blocks = Module(), list[Block]()
    at, line, counted = 0, 1, 0
    while at < len(text):
        match = _STATEMENT.match(text, at)
        if match is None or match.lastgroup is None:
            raise Unsupported(f"cannot read the PTX after line {line}")
        kind, at = match.lastgroup, match.end()
        statement = match[kind].strip()
        line += text.count("\n", counted, match.start(kind))
        counted = match.start(kind)
        if kind == "header":
            name, value = statement.split(maxsplit=1)
            module.header[name] = value
        elif kind == "function":
            if statement.endswith("{"):
                module.functions.append(_function(statement))
                blocks.append(module.functions[-1].body)
        elif not blocks:
            module.variables.append(_variable(statement))
        elif statement == "{":
            blocks[-1].items.append(inner := Block([]))
            blocks.append(inner)
        elif statement == "}":
            blocks.pop()
        elif kind == "label":
            blocks[-1].items.append(Label(statement))
        elif statement and not statement.startswith(".pragma"):
            _add_statement(blocks[-1], statement, line)
    return module


def elements(operand: str) -> list[str]:
    """The parts of a vector or a list, or else the operand alone."""
    inner = operand[1:-1] if operand[0] in "{(" else operand
    return inner.split(",") if inner else []


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _add_statement(block: Block, text: str, line: int) -> None:
    if match := _INSTRUCTION.fullmatch(text):
        guard = match[1] and _squeezed(match[1])
        operands = _OPERAND.findall(_squeezed(match[3]))
        block.items.append(Instruction(line, guard, match[2], operands))
    elif match := _REGISTERS.fullmatch(text):
        names = []
        for name in _squeezed(match[1]).split(","):
            stem, _, count = name.rstrip(">").partition("<")
            names += [f"{stem}{i}" for i in range(int(count))] if count else [stem]
        block.items.append(Registers(names))
    elif text.startswith(".branchtargets") and isinstance(block.items[-1], Label):
        block.items[-1].targets = _squeezed(text.split(maxsplit=1)[1]).split(",")
    else:
        block.items.append(_variable(text))


def _variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text.strip())
    if match is None:
        raise Unsupported(
            f"the declaration `{' '.join(text.split())[:200]}` is unknown"
        )
    itemsize = int(match["type"][1:]) // 8
    values = re.findall(r"[^{},]+", _squeezed(match["values"] or ""))
    lengths = re.findall(r"\[(\d*)\]", match["shape"])
    return Variable(
        name=match["name"],
        space=match["space"],
        type=match["type"],
        alignment=int(match["alignment"] or itemsize),
        nbytes=itemsize * prod(int(length or len(values)) for length in lengths),
        extern=(match["linkage"] or "").startswith(".extern"),
        values=values,
    )


def _function(text: str) -> Function:
    match = _FUNCTION.fullmatch(text)
    if match is None:
        raise Unsupported(f"the function `{' '.join(text.split())[:200]}` is unknown")
    results, parameters = (
        [_variable(part) for part in (group or "").split(",") if part.strip()]
        for group in (match[2], match[4])
    )
    directives = {
        name: [int(number) for number in re.findall(r"\d+", numbers)]
        for name, numbers in re.findall(r"\.(\w+)([^.]*)", match[5])
    }
    is_kernel = match[1] == "entry"
    return Function(match[3], is_kernel, results, parameters, directives, Block([]))
