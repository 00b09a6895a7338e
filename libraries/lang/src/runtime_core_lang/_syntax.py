"""Parsing Python on any thread."""

from __future__ import annotations

import ast
from typing import Any


def parse(text: str, file: str = "<unknown>", mode: str = "exec") -> Any:
    """Like `ast.parse`, which in early Python 3.11 can fail if two threads call it."""
    while True:
        try:
            return ast.parse(text, file, mode)
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise
