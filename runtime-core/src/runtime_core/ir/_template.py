"""The text of a `print` op: Python's format strings, with plain `{}` fields only."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime_core.dtypes import FLOATS, DType

_LONG_NUMBER = re.compile(r"\d{4}")


def fill_template(template: str, values: Sequence[Any]) -> str:
    """The text that a `print` op writes for `values`, which are NumPy scalars."""
    remaining, parts = iter(values), []
    for text, field, spec, _ in string.Formatter().parse(template):
        parts.append(text)
        if field is not None:
            value = next(remaining)
            number = float(value) if value.dtype in FLOATS else value.item()
            # `str` gives the fewest digits that identify a value in its own type.
            parts.append(format(number, spec) if spec else str(value))
    return "".join(parts)


def template_problem(template: str, dtypes: Sequence[DType]) -> str | None:
    """Why a `print` op cannot use `template` for values of `dtypes`; None if it can."""
    try:
        fields = [part[1:] for part in string.Formatter().parse(template)]
        fields = [field for field in fields if field[0] is not None]
        if len(fields) != len(dtypes):
            return f"it has {len(fields)} fields for {len(dtypes)} values"
        for name, spec, conversion in fields:
            if name or conversion:
                return "a field has a name or a conversion"
            # Not every integer is a character.
            if spec and (spec.endswith("c") or _LONG_NUMBER.search(spec)):
                return f"the format {spec!r} is too wide, or asks for a character"
        fill_template(template, [np.zeros((), dtype)[()] for dtype in dtypes])
    except ValueError as error:
        return str(error)
    return None
