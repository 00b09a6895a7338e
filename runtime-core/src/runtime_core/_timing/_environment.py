"""Following `RUNTIME_CORE_DEBUG`, without loading the debug log while it is unset."""

from __future__ import annotations

import os

_followed = ""


def follow_environment() -> None:
    """Turn the debug log on or off if the variable has changed."""
    global _followed
    if (value := os.environ.get("RUNTIME_CORE_DEBUG", "")) != _followed:
        from runtime_core._timing._log import set_level

        set_level(value)
        _followed = value
