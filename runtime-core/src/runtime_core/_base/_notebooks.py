"""Support for IPython's `%autoreload` and `%%time`, without importing IPython."""

from __future__ import annotations

import sys
from contextlib import suppress
from types import FrameType
from typing import Any


class Reloadable:
    """The base of decorated functions that `%autoreload` should update in place."""

    def __init__(self) -> None:
        # A reload runs the decorators again before it applies its update rules, so this
        # is early enough to add ours.
        autoreload = sys.modules.get("IPython.extensions.autoreload")
        rules = getattr(autoreload, "UPDATE_RULES", [_RULE])
        if _RULE not in rules:
            rules.append(_RULE)

    def _reload(self, new: Any) -> None:
        """Take the code of `new`, which is the reloaded version of this object."""
        # Kernels and captures guard `__code__`, so they notice the change themselves.
        with suppress(AttributeError, ValueError):
            vars(self)["__wrapped__"].__code__ = new.__wrapped__.__code__


_RULE = (
    lambda old, new: isinstance(old, Reloadable) and type(old) is type(new),
    lambda old, new: old._reload(new),
)


def timed_cell(file: str) -> list[str]:
    """The source lines of the running `%%time` cell, if `file` is that cell's name."""
    frame: FrameType | None = sys._getframe() if file == "<timed exec>" else None
    while frame:
        if frame.f_globals.get("__name__") == "IPython.core.magics.execution":
            if isinstance(text := frame.f_locals.get("expr"), str):
                return text.splitlines(keepends=True)
        frame = frame.f_back
    return []
