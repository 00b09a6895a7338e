"""Moving lines of LLVM text into a function of their own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Values, memory and labels, as `Function` names them.
_NAME = re.compile(r"(?<=%)[vmb]\d+\b|^b\d+(?=:)", re.MULTILINE)
_DEFINED = re.compile(r"^ *%?([vmb]\d+)(?: =|:)", re.MULTILINE)


class Outlined(NamedTuple):
    """A function without its header. Equal code gives equal text.

    Attributes:
        arguments: The operands of a call, with their types.
    """

    parameters: str
    body: str
    arguments: str


def outline(lines: Sequence[str], types: Mapping[str, str]) -> Outlined:
    """Whatever the lines use and do not define becomes a parameter."""
    text = "\n".join(lines)
    names = {name: f"n{i}" for i, name in enumerate(dict.fromkeys(_NAME.findall(text)))}
    defined = set(_DEFINED.findall(text))
    inputs = [name for name in names if name not in defined]
    return Outlined(
        ", ".join(f"{types['%' + name]} %{names[name]}" for name in inputs),
        _NAME.sub(lambda match: names[match[0]], text),
        ", ".join(f"{types['%' + name]} %{name}" for name in inputs),
    )
