"""What IPython needs to treat kernels as it treats functions. It is never imported."""

from __future__ import annotations

import sys
from contextlib import suppress
from types import FrameType
from typing import Any


class Reloadable:
    """A decorated function, which `%autoreload` updates where others hold it."""

    def __init__(self) -> None:
        # A reload decorates the new functions before it applies these rules.
        autoreload = sys.modules.get("IPython.extensions.autoreload")
        rules = getattr(autoreload, "UPDATE_RULES", [_RULE])
        if _RULE not in rules:
            rules.append(_RULE)

    def _reload(self, new: Any) -> None:
        """Become like `new`, which is of the same class."""
        # Whatever was compiled or recorded from the old code has a guard on it.
        with suppress(AttributeError, ValueError):
            vars(self)["__wrapped__"].__code__ = new.__wrapped__.__code__


_RULE = (
    lambda old, new: isinstance(old, Reloadable) and type(old) is type(new),
    lambda old, new: old._reload(new),
)


def timed_cell(file: str) -> list[str]:
    """The lines of the `%%time` cell that is running, if `file` stands for that."""
    frame: FrameType | None = sys._getframe() if file == "<timed exec>" else None
    while frame:
        if frame.f_globals.get("__name__") == "IPython.core.magics.execution":
            if isinstance(text := frame.f_locals.get("expr"), str):
                return text.splitlines(keepends=True)
        frame = frame.f_back
    return []
