"""The names that a piece of Python code may read or rebind."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_BY_COMPUTED_NAME = {
    *("getattr", "setattr", "hasattr", "vars", "dir", "__dict__"),
    *("attrgetter", "methodcaller", "asdict", "astuple"),
    *("__getattribute__", "getmembers"),
}
_PROBES = {"getattr", "hasattr"}
_SHAPES = {
    **dict.fromkeys(
        ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL"), "v"
    ),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "v"),
    "LOAD_ATTR": ".",
}
# The count of arguments tells the call from the inner one of `getattr(f("x"), name)`.
_PROBE_CALL = re.compile(r"Pv\.*(s)(?:2|[vs]\.*3)")


class Names(NamedTuple):
    """The names in one code object.

    Attributes:
        stored: The attributes that it sets.
        probed: Those that it spells out for `getattr` or `hasattr`.
        texts: Its string constants.
        strings: Those that could be names.
        computes: Whether it may reach attributes that it does not spell as such.
        finds_modules: Whether it may reach modules without an `import` statement.
    """

    globals: frozenset[str]
    cells: frozenset[str]
    attributes: frozenset[str]
    stored: frozenset[str]
    probed: frozenset[str]
    modules: frozenset[str]
    texts: tuple[str, ...]
    strings: frozenset[str]
    computes: bool
    finds_modules: bool


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    instructions = [(i.opname, i.argval) for i in dis.get_instructions(code)]

    def named(*parts: str) -> frozenset[str]:
        found = (arg for op, arg in instructions if any(part in op for part in parts))
        # An opcode such as SET_FUNCTION_ATTRIBUTE matches, and names nothing.
        return frozenset(arg for arg in found if isinstance(arg, str))

    texts = tuple(_texts(code.co_consts))
    strings = frozenset(name for text in texts for name in dotted_names(text))
    names = named("_GLOBAL", "LOAD_NAME")
    attributes = named("_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    if attributes & {"format", "format_map"}:
        attributes = attributes.union(*(re.findall(r"\.(\w+)", t) for t in texts))
    probed, only_probing = _probes(instructions)
    used = names - only_probing | attributes
    return Names(
        globals=names | strings if "globals" in names else names,
        cells=named("DEREF") & set(code.co_freevars),
        attributes=attributes,
        stored=named("STORE_ATTR"),
        probed=probed,
        modules=named("IMPORT_NAME"),
        texts=texts,
        strings=strings,
        computes=not _BY_COMPUTED_NAME.isdisjoint(used)
        or any(op == "MATCH_CLASS" for op, _ in instructions),
        finds_modules=bool(used & {"import_module", "__import__"})
        or used >= {"sys", "modules"},
    )


def _probes(
    instructions: Sequence[tuple[str, Any]],
) -> tuple[frozenset[str], set[str]]:
    """The names in calls like `getattr(a.b, "c")`, and the functions used only so."""
    shapes = "".join(_shape(*instruction) for instruction in instructions)
    calls = {m.start(): m.start(1) for m in _PROBE_CALL.finditer(shapes)}
    others = {
        instructions[i][1]
        for i, shape in enumerate(shapes)
        if shape == "P" and i not in calls
    }
    return frozenset(instructions[i][1] for i in calls.values()), _PROBES - others


def _shape(op: str, arg: object) -> str:
    """An instruction as a character. An unknown one makes a name count as computed."""
    if op in ("LOAD_GLOBAL", "LOAD_NAME") and arg in _PROBES:
        return "P"
    if op == "LOAD_CONST" and type(arg) is str:
        return "s"
    if op in ("PRECALL", "CALL") and arg in (2, 3):
        return str(arg)
    return _SHAPES.get(op, "?")


def dotted_names(text: str) -> list[str]:
    """The parts of a text such as "a.b", and nothing for any other."""
    parts = text.split(".")
    return parts if all(part.isidentifier() for part in parts) else []


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of each function and class defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def importable(name: str, package: object) -> Iterator[str]:
    """The modules that `import name` may give, also as a relative import."""
    yield from (name, name.partition(".")[0])
    while isinstance(package, str) and package:
        yield f"{package}.{name}".rstrip(".")
        package = package.rpartition(".")[0]


def _texts(constants: Iterable[object]) -> Iterator[str]:
    for constant in constants:
        if type(constant) is str:
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _texts(constant)
