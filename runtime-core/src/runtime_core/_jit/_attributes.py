"""Guards on the attributes of one object, chosen so that they run none of its code."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from runtime_core import _guards
from runtime_core._guards import MISSING, Guard, is_trusted
from runtime_core._jit._reach import ATOMS, own_attributes

# What Python looks up on a class without the bytecode naming it.
_IMPLICIT = (
    "__call__",
    "__getitem__",
    "__getattr__",
    "__iter__",
    "__enter__",
    "__get__",
)


def has_users_attributes(value: Any) -> bool:
    """Whether an object can have attributes that the user's code sets."""
    kind = type(value)
    if issubclass(kind, type):
        return _is_users(value)
    if issubclass(kind, ModuleType):
        return not is_trusted(
            value.__name__ if kind is ModuleType else value.__module__
        )
    own = own_attributes(value)
    if _is_ours(kind):
        return "__wrapped__" in (own or ())  # it takes a function's place
    return own is not None or hasattr(kind, "__slots__")


def classes_of(owner: Any) -> list[type]:
    """Those of the user's in which Python looks for an object's attributes."""
    kind = owner if issubclass(type(owner), type) else type(owner)
    return [each for each in kind.__mro__ if _is_users(each)]


def _is_users(kind: type) -> bool:
    # A class that these make for their caller has their name as its module.
    if kind.__module__ in ("types", "abc"):
        return kind not in vars(sys.modules[kind.__module__]).values()
    return not is_trusted(kind.__module__)


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in ("runtime_core", "numpy")


class Attributes:
    """What the code that has started so far does with attributes, of any object.

    Attributes:
        names: Those that it may use.
        stored: Those that it may set.
        probed: Those that it may look for, so that even their absence matters.
        may_be_any: Whether it computes names.
    """

    def __init__(self) -> None:
        self.names: set[str] = set(_IMPLICIT)
        self.stored: set[str] = set()
        self.probed: set[str] = set()
        self.may_be_any = False
        # Attributes that are not there yet. They matter only if the code sets them.
        self._absent: list[Guard] = []

    def guards(self, owner: Any, label: str, names: Iterable[str]) -> Iterator[Guard]:
        """Those for reading `names` from an object."""
        kind, own = type(owner), own_attributes(owner) or {}
        if _is_ours(kind):
            for name in sorted(own.keys() & names):
                if not name.startswith("_"):
                    yield Guard(f"{label}.{name}", _guards.ATTRIBUTE, owner, name)
            return
        is_class, classes = issubclass(kind, type), classes_of(owner)
        falls_back = not is_class and (
            hasattr(kind, "__getattr__") or "__getattr__" in own
        )
        is_open = self.may_be_any and not is_class and kind is not ModuleType
        if is_open:
            names = {*names, *(name for name in own if type(name) is str)}
            names.update(*map(_slots, classes))
        if is_open or falls_back:
            yield Guard(f"vars({label})", _guards.OWN_NAMES, owner)
        if falls_back and kind is not ModuleType:
            yield from _on_backing_dicts(owner, label, names)
        is_plain = not falls_back and type(kind.__getattribute__) is not FunctionType
        for name in sorted(names):
            path = f"{label}.{name}"
            home = next((each for each in classes if name in vars(each)), None)
            inherited = vars(home)[name] if home else MISSING
            is_slot = type(inherited) is MemberDescriptorType and not is_class
            is_data = home and not hasattr(type(inherited), "__get__")
            is_own = name in own and not home and is_plain and not hasattr(kind, name)
            if is_slot or is_data or is_own:
                yield Guard(path, _guards.ATTRIBUTE, owner, name)
                continue
            # Reading a method or a property here would make an object, or run code.
            if name in own or name in self.probed or (home and name not in _IMPLICIT):
                yield Guard(path, _guards.OWN_ATTRIBUTE, owner, name)
            elif name in self.stored:
                self._absent.append(Guard(path, _guards.OWN_ATTRIBUTE, owner, name))
            for each in classes if home else ():
                yield Guard(path, _guards.OWN_ATTRIBUTE, each, name)
            if home and not is_class:
                yield Guard(f"type({label})", _guards.TYPE, owner)

    def settings(self, owner: Any, label: str) -> Iterator[Guard]:
        """Those for listing a module or class: on its plain values, not on its code."""
        if self.may_be_any and issubclass(type(owner), type | ModuleType):
            for name, value in list(vars(owner).items()):
                if type(value) in ATOMS and type(name) is str and name[:1] != "_":
                    yield Guard(f"{label}.{name}", _guards.ATTRIBUTE, owner, name)

    def added(self, guards: Iterable[Guard]) -> Iterator[Guard]:
        """A guard, which does not hold, on each attribute that the code has created."""
        yield from (guard for guard in self._absent if not guard.holds())
        for names in guards:
            if names.way == _guards.OWN_NAMES and not names.holds():
                owner, label = names.owner, names.label.removeprefix("vars(")[:-1]
                for name in own_attributes(owner).keys() - str(names.value).split("\0"):
                    guard = Guard(f"{label}.{name}", _guards.OWN_ATTRIBUTE, owner, name)
                    guard.value = MISSING
                    yield guard


def _slots(kind: type) -> list[str]:
    members = list(vars(kind).items())
    return [name for name, member in members if type(member) is MemberDescriptorType]


def _on_backing_dicts(owner: Any, label: str, names: Iterable[str]) -> Iterator[Guard]:
    """A `__getattr__` usually reads the object as a dict, or a dict that it has."""
    for table in (owner, *(own_attributes(owner) or {}).values()):
        if issubclass(type(table), dict):
            for name in sorted(dict.keys(table) & names):
                yield Guard(f"{label}.{name}", _guards.NAME, table, name)
