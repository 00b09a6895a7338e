"""The shadows that are not real objects."""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType
from typing import Any


class _Marker:
    pass


# A value in which each outside object has escaped already.
UNKNOWN: Any = _Marker()
# The empty slot that Python keeps beside a callable.
NULL: Any = _Marker()


@dataclass(frozen=True, eq=False, slots=True)
class Display:
    """A new list, set or dict, whose `parts` have not escaped.

    It may be stored in a local variable, as the real object is found there later.
    """

    parts: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Hidden:
    """A value that gives access to `parts`, which have not escaped, such as a `zip`.

    The real object would not show its parts, so they escape before it is stored.

    Attributes:
        tuples: How many levels of tuples it puts around their items when it is
            iterated.
    """

    parts: tuple[Any, ...]
    tuples: int = 0


class Result:
    """What the user's function, which is about to be called, will return.

    Attributes:
        code: The function's. None once nobody waits for the result, which then escapes.
        is_instance: Whether the function is an `__init__`, whose `self` is the result.
        shadow: Set by the function's frame when it returns.
    """

    def __init__(self, code: CodeType, is_instance: bool) -> None:
        self.is_instance = is_instance
        self.code: CodeType | None = code
        self.shadow: Any = UNKNOWN


def is_known(shadow: object) -> bool:
    """Whether a shadow is a real object. A real tuple may still hold other shadows."""
    return type(shadow) not in (_Marker, Display, Hidden, Result)
