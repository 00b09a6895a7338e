"""Translating a module: its functions, its variables and its `PtxModule`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from math import prod

from ._cubin import Cubin
from ._frame import LOCAL_ALIGNMENT, Frame, Globals, Symbol, round_up
from ._function import define
from ._literals import is_literal, literal_bits, width
from ._syntax import Unsupported, Variable, parse

_DIRECTIVES = {"maxntid", "reqntid", "minnctapersm", "maxnreg", "noreturn"}
_RECURSION_DEPTH = 64


def translate(cubin: Cubin) -> str:
    """Return the module as C source, which is compiled after ptx.h."""
    ptx = parse(cubin.ptx)
    target = re.fullmatch(r"sm_(\d+)([af]?)", ptx.header[".target"])
    if target is None or ptx.header[".address_size"] != "64":
        raise Unsupported(f"the PTX header {ptx.header} is unknown")
    module = Globals(ptx.functions)
    symbols = {variable.name: module.declare(variable) for variable in ptx.variables}
    frames = {f.name: Frame(f, module, symbols) for f in ptx.functions}
    definitions = [define(frame) for frame in frames.values()]
    declarations = (
        f"static PtxFunction function{i};"
        f" enum {{registers{i} = {f.register_count}, local{i} = {f.local_nbytes}}};"
        for i, f in enumerate(frames.values())
    )
    kernels = [
        _kernel(frame, frames, cubin.registers[name])
        for name, frame in frames.items()
        if frame.function.is_kernel
    ]
    initializers = (
        statement
        for number, variable in enumerate(module.variables)
        for statement in _initializers(number, variable, symbols)
    )
    fields = {
        "toolkit_major": int(ptx.header[".version"].split(".")[0])
        + 4,  # PTX 9: CUDA 13
        "architecture": target[1],
        "architecture_only": int(target[2] == "a"),
        "kernel_count": len(kernels),
        "kernels": _array("PtxKernel", kernels),
        "variable_count": len(module.variables),
        "variable_nbytes": _array("u64", (str(v.nbytes) for v in module.variables)),
        "initialize": "initialize",
    }
    return "\n".join(
        [
            *declarations,
            *definitions,
            "static void initialize(u8 **contents, const u64 *variables) {",
            *initializers,
            "}",
            f"const PtxModule ptx_module = {_struct(fields)};\n",
        ]
    )


def _struct(fields: Mapping[str, object]) -> str:
    return "{" + ", ".join(f".{name} = {value}" for name, value in fields.items()) + "}"


def _array(type: str, values: Iterable[str]) -> str:
    return f"(const {type}[]){{{', '.join(values)}}}"


def _ranges(symbols: Iterable[Symbol]) -> str:
    return _array("PtxRange", (f"{{{s.address}, {s.nbytes}}}" for s in symbols))


def _reachable(start: Frame, frames: Mapping[str, Frame]) -> list[Frame]:
    """Return the functions that `start` calls, directly or through others.

    `start` itself is among them only if it is recursive.
    """
    found, names = [], sorted(start.callees)
    while names:
        if (frame := frames[names.pop()]) not in found:
            found.append(frame)
            names += sorted(frame.callees)
    return found


def _kernel(frame: Frame, frames: Mapping[str, Frame], hardware_registers: int) -> str:
    name, directives = frame.function.name, frame.function.directives
    if unknown := directives.keys() - _DIRECTIVES:
        raise Unsupported(f"{name} has the unknown directive .{min(unknown)}")
    callees = _reachable(frame, frames)
    recursive = [callee for callee in callees if callee in _reachable(callee, frames)]
    stack = [frame, *callees, *recursive * _RECURSION_DEPTH]
    shared = sorted({symbol for f in stack for symbol in f.shared}, key=repr)
    required = [*directives["reqntid"], 1, 1][:3] if "reqntid" in directives else [0]
    number = frame.module.numbers[name]
    fields = {
        "name": f'"{name}"',
        "function": f"function{number}",
        "parameter_count": len(frame.parameters),
        "parameter_nbytes": max(
            (p.start + p.nbytes for p in frame.parameters), default=0
        ),
        "parameters": _ranges(frame.parameters),
        "shared_count": len(shared),
        "shared_nbytes": sum(symbol.nbytes for symbol in shared),
        "shared": _ranges(shared),
        "max_threads": prod(directives.get("maxntid", required)),
        "required_block": f"{{{', '.join(map(str, required))}}}",
        "hardware_registers": hardware_registers,
        "frame_registers": frame.register_count,
        "frame_local_nbytes": frame.local_nbytes,
        "stack_registers": sum(f.register_count for f in stack),
        "stack_local_nbytes": sum(
            round_up(f.local_nbytes, LOCAL_ALIGNMENT) for f in stack
        ),
    }
    return _struct(fields)


def _initializers(
    number: int, variable: Variable, symbols: Mapping[str, Symbol]
) -> Iterator[str]:
    """Statements that fill a variable, which starts as zeros."""
    itemsize = width(variable.type) // 8
    data = b"".join(
        (literal_bits(value, variable.type) if is_literal(value) else 0).to_bytes(
            itemsize, "little"
        )
        for value in variable.values
    )
    if data:
        text = "".join(f"\\x{byte:02x}" for byte in data)
        yield f'__builtin_memcpy(contents[{number}], "{text}", {len(data)});'
    for i, value in enumerate(variable.values):
        if is_literal(value):
            continue
        match = re.fullmatch(r"(?:generic\()?([\w$]+)\)?(\+\d+)?", value)
        if match is None or match[1] not in symbols or itemsize != 8:
            raise Unsupported(f"{variable.name} starts as {value}, which is unknown")
        address = symbols[match[1]].address.removeprefix("t->")
        yield f"((u64 *)contents[{number}])[{i}] = {address}{match[2] or ''};"
