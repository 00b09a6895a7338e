"""Pickling decorated functions as Python does its own: by name."""

from __future__ import annotations

import sys
from typing import Any


def importable_name(value: Any) -> str | None:
    """An object's qualified name, if its module has it by that name."""
    name: str = getattr(value, "__qualname__", "")
    found: Any = sys.modules.get(value.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is value else None
