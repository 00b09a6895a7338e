"""Moves lines of LLVM text into a function of their own.

The lines are never parsed. `Function` writes each local name between two marks, so
splitting the text at the marks gives exactly the names and the text around them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

# No LLVM text contains this character.
_MARK = "\0"


def mark(name: str) -> str:
    """The form in which the name of a value or a block is written, without its `%`."""
    return f"{_MARK}{name}{_MARK}"


def remove_marks(text: str) -> str:
    """The text as LLVM reads it."""
    return text.replace(_MARK, "")


class Outlined(NamedTuple):
    """The parts of an outlined function.

    Its names are numbered in order of appearance. Equal code therefore has equal
    `parameters` and `body`, and can share one definition.

    Attributes:
        parameters: The parameter list of the definition.
        body: The instructions.
        arguments: The argument list of the call that replaces the lines.
    """

    parameters: str
    body: str
    arguments: str


def outline(
    lines: Sequence[str], defined: Collection[str], types: Mapping[str, str]
) -> Outlined:
    """Make a function of `lines`. Each value from outside becomes a parameter.

    Args:
        defined: The unmarked names of the values and blocks that the lines define.
        types: The LLVM type of every value, by its unmarked name.
    """
    pieces = "\n".join(lines).split(_MARK)
    used = pieces[1::2]
    renamed = {name: f"n{i}" for i, name in enumerate(dict.fromkeys(used))}
    pieces[1::2] = [renamed[name] for name in used]
    inputs = [name for name in renamed if name not in defined]
    return Outlined(
        ", ".join(f"{types[name]} %{renamed[name]}" for name in inputs),
        "".join(pieces),
        ", ".join(f"{types[name]} %{mark(name)}" for name in inputs),
    )
