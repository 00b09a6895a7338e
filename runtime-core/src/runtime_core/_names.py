"""Pickling decorated functions as Python does its own: by name."""

from __future__ import annotations

import sys
from typing import Any


def importable_name(value: Any) -> str | None:
    """A name by which an object's module has it, if there is one."""
    name: str = getattr(value, "__qualname__", "")
    found = module = sys.modules.get(value.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is value:
        return name
    # As after `fast = rc.jit(slow)`.
    members = list(getattr(module, "__dict__", {}).items())
    return next((name for name, member in members if member is value), None)
