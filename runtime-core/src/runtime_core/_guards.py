"""Guards: checks that what compiled or recorded code once read is still the same."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from keyword import iskeyword
from types import MethodType
from typing import Any

import numpy as np

from runtime_core._generate import Source

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "<unset>"})()

# The ways of reading, as expressions over an owner and a key.
NAME = "{0}.get({1}, {missing})"
CELL = "{0}.cell_contents"
ATTRIBUTE = "getattr({0}, {1}, {missing})"
OWN_ATTRIBUTE = "{0}.__dict__.get({1}, {missing})"
OWN_NAMES = "'\\0'.join({0}.__dict__)"
TYPE = "type({0})"
CONTEXT = "{0}.get({missing})"
ITEM = "{0}[{1}]"
ITEMS = "tuple({0})"

_TRUSTED = sys.stdlib_module_names | {"numpy", "ml_dtypes", "runtime_core"}
_TOLD_BY_EQUALITY = (int, str, bytes, np.dtype, MethodType)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@lru_cache(maxsize=1024)
def is_trusted(module_name: object) -> bool:
    """Whether a module belongs to Python, NumPy or us, so that guards stop at it."""
    top = str(module_name).partition(".")[0]
    if top in sys.stdlib_module_names:
        # A user's own module may share a name with a standard one.
        file = getattr(sys.modules.get(top), "__file__", None)
        return file is None or file.startswith(_STANDARD_LIBRARY)
    # Each named tuple's `__new__` has such a module of its own.
    return top in _TRUSTED or top.startswith("namedtuple_")


def same(a: Any, b: Any) -> bool:
    """Whether two objects are one, or are immutable and cannot be told apart."""
    if a is b:
        return True
    kind = type(a)
    # An instance of a subclass may have attributes besides its value.
    if kind is not type(b) or kind.__dictoffset__:
        return False
    if issubclass(kind, np.generic):
        return bool(a.dtype == b.dtype and a.tobytes() == b.tobytes())
    if issubclass(kind, float | complex | range):
        return repr(a) == repr(b)
    if issubclass(kind, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return issubclass(kind, _TOLD_BY_EQUALITY) and a == b


@cache
def _reader(way: str) -> Callable[[Any, Any], Any]:
    source = Source()
    source.line("return " + way.format("owner", "key", missing=source.name(MISSING)))
    return source.function("owner, key")


class Guard:
    """One read, and what it gave. `label` names it for people."""

    __slots__ = ("key", "label", "owner", "value", "way")

    def __init__(self, label: str, way: str, owner: Any, key: Any = None) -> None:
        self.label, self.way, self.owner, self.key = label, way, owner, key
        self.value = self.read()

    @property
    def identity(self) -> tuple[str, int, str]:
        """Equal for two guards that make the same read."""
        return self.way, id(self.owner), repr(self.key)

    def read(self) -> Any:
        """What the read gives now; MISSING if it fails."""
        try:
            return _reader(self.way)(self.owner, self.key)
        except Exception:
            return MISSING

    def again(self) -> Guard:
        """A guard for the same read, with what that gives now."""
        return Guard(self.label, self.way, self.owner, self.key)

    def holds(self) -> bool:
        return same(self.read(), self.value)


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def write_guards(
    source: Source,
    guards: Iterable[Guard],
    on_failure: Callable[[Guard], str],
    name: Callable[[Any], str] | None = None,
) -> None:
    """Append checks that run the statement `on_failure(guard)` at the first change.

    `name` gives the expression for an owner or a value, if not `source.name`.
    """
    name = name or source.name
    missing, is_same = source.name(MISSING), source.name(same)
    for guard in guards:
        owner, key = name(guard.owner), guard.key
        text = repr(key) if type(key) is str else source.name(key)
        read = guard.way.format(owner, text, missing=missing)
        # Operators are several times as fast as calls, unless they raise.
        if guard.value is not MISSING and guard.way == NAME:
            read = ITEM.format(owner, text)
        elif guard.value is not MISSING and guard.way == ATTRIBUTE and _is_plain(key):
            read = f"{owner}.{key}"
        value = name(guard.value)
        source.line(
            f"try: now = {read}",
            f"except Exception: now = {missing}",
            f"if now is not {value} and not {is_same}(now, {value}):",
            f"    {on_failure(guard)}",
        )
