"""Finding what a function reads from outside, while it is being recorded.

Python's bytecode tells which names a function reads, but not from which objects. So
each time that new code starts to run, its attribute names are tried on every object
that can be reached from outside the recording. That guards too much rather than too
little, and takes each value before the code has a chance to rebind it.
"""

from __future__ import annotations

import gc
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from operator import attrgetter, methodcaller
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from runtime_core import _guards
from runtime_core._errors import CaptureError
from runtime_core._guards import MISSING, Guard, is_trusted
from runtime_core._jit._bytecode import dotted_names, importable, names_in, nested
from runtime_core._jit._collection import no_collection
from runtime_core._jit._reach import (
    ATOMS,
    CACHED_FUNCTION,
    own_attributes,
    parts_of,
    root_array,
)
from runtime_core._jit._tracer import Tracer

# What Python looks up on a class without the bytecode naming it.
_IMPLICIT = (
    "__call__",
    "__getitem__",
    "__getattr__",
    "__iter__",
    "__enter__",
    "__get__",
)


class Watcher:
    """Collects guards for the Python that runs on this thread.

    Attributes:
        arrays: The labels of the NumPy arrays found outside, by their root's id.
        seen: The objects found outside, by id.
        gap: Why guards may be missing, if they may.
        refusal: A `CaptureError` that reached a handler which does not name it.
    """

    def __init__(self) -> None:
        self.guards: dict[object, Guard] = {}
        self.arrays: dict[int, str] = {}
        self.seen: dict[int, object] = {}
        self.gap: str | None = None
        self.refusal: CaptureError | None = None
        self._tracer = Tracer(self._start, self._on_exception)
        # These four hold the ids of code objects, or are keyed by them.
        self._started: dict[int, CodeType] = {}
        self._defined: set[int] = set()
        self._functions: dict[int, list[FunctionType]] = defaultdict(list)
        self._special_names: dict[int, set[str]] = defaultdict(set)
        self._pending: deque[tuple[object, str]] = deque()
        self._owners: dict[int, tuple[object, str]] = {}
        self._caches: list[tuple[object, str]] = []
        self._attributes: set[str] = set(_IMPLICIT)
        # Names that may be probed for, so that even their absence matters.
        self._probed: set[str] = set()
        self._all_attributes = False
        # Strings from outside, which may be such computed names.
        self._strings: set[str] = set()
        self._stored: set[str] = set()
        # Attributes that are not there yet. They matter only if the code sets them.
        self._absent: list[Guard] = []
        self._not_imported: set[str] = set()

    def add_root(self, value: object, label: str) -> None:
        """Note an object that the function can reach from the start."""
        self._pending.append((value, label))
        self._explore()

    def has_defined(self, function: FunctionType) -> bool:
        """Whether code that ran contains the function's `def` or `lambda`."""
        return id(function.__code__) in self._defined

    def look_again(self) -> None:
        """Add to `seen` what the function has stored outside."""
        self._pending += ((g.read(), g.label) for g in self.guards.values())
        for value in list(self.seen.values()):
            self._pending.extend(parts_of(value, ""))
        self._explore()

    def close(self) -> None:
        """Let go of all objects now, as the watcher refers to itself."""
        vars(self).clear()

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            # A collection runs others' finalisers, which would be guarded.
            with no_collection(), self._tracer.tracing():
                yield
        finally:
            if not self._tracer.is_complete:
                self.gap = "a debugger took over the tracing that finds guards"
            elif imported := self._not_imported & sys.modules.keys():
                self.gap = f"the function imports {min(imported)}"
            for cached, label in self._caches:  # the function may have filled them
                self._pending.extend(parts_of(cached, label))
            self._explore()
            for guard in list(self.guards.values()):
                if guard.way == _guards.OWN_NAMES:
                    self._absent += _added_attributes(guard)
            self.guards = {
                g.identity: g for g in self._absent if not g.holds()
            } | self.guards

    def paused(self) -> AbstractContextManager[None]:
        return self._tracer.paused()

    def _on_exception(self, error: BaseException, code: CodeType) -> None:
        if isinstance(error, CaptureError):
            if "CaptureError" not in code.co_names:
                self.refusal = self.refusal or error
            elif self.refusal is error:
                self.refusal = None
        elif isinstance(error, AttributeError) and id(error.obj) in self._owners:
            self._probed.add(name := str(error.name))
            self._add_attributes({name})
            self._explore()

    def _start(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if code.co_name == "<module>":
            return  # an import runs once, and is no part of the step
        names = names_in(code)
        self._started[id(code)] = code
        for name in sorted(names.globals):
            self._guard(name, _guards.NAME, namespace, name)
        for function in self._functions[id(code)]:
            self._guard_function(function, code)
        if names.cells - {"__class__"}:
            self._find_closures(code)
        self._defined.update(map(id, nested(code)))
        for name in names.modules:
            for module in importable(name, namespace.get("__package__")):
                if module not in sys.modules:
                    self._not_imported.add(module)
                elif not is_trusted(module):
                    self._guard(module, _guards.NAME, sys.modules, module)
        self._explore()
        new = {*names.attributes, *self._special_names[id(code)]} - self._attributes
        new |= names.stored - self._stored
        self._stored |= names.stored
        if names.computes:
            self._probed |= names.strings
            new |= names.strings
            self._all_attributes = True
        if self._all_attributes:
            new |= self._strings - self._attributes
        if new or names.computes:
            self._add_attributes(new)
        self._explore()

    def _find_closures(self, code: CodeType) -> None:
        """A function that nothing seen leads to has cells that its frame hides."""
        if self._functions[id(code)] or id(code) in self._defined:
            return
        found = [f for f in gc.get_referrers(code) if type(f) is FunctionType]
        self._pending += ((function, code.co_name) for function in found)
        if not found:  # after gc.freeze()
            self.gap = f"the closure of {code.co_qualname} cannot be found"

    def _guard_function(self, function: FunctionType, code: CodeType) -> None:
        """Guard what `code`, which is the function's or nested in it, takes from it."""
        cells = zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
        for name, cell in cells:
            if name in names_in(code).cells:
                self._guard(name, _guards.CELL, cell)
        # Tools that reload edited modules replace these in place.
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if code is function.__code__ and getattr(function, name):
                label = f"{function.__name__}.{name}"
                self._guard(label, _guards.ATTRIBUTE, function, name)

    def _guard(self, label: str, way: str, owner: object, key: object = None) -> None:
        guard = Guard(label, way, owner, key)
        if self.guards.setdefault(guard.identity, guard) is guard:
            self._pending.append((guard.value, label))

    def _explore(self) -> None:
        while self._pending:
            value, label = self._pending.popleft()
            if type(value) is str:
                self._strings.add(value)
            elif type(value) not in ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value, label)

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray | bytearray):
            self.arrays[id(root_array(value))] = label
            return
        if kind is FunctionType:
            self._visit_function(value)
        elif kind is CACHED_FUNCTION:
            self._caches.append((value, label))
        elif kind is ContextVar:
            self._guard(f"{label}.get()", _guards.CONTEXT, value)
        elif kind is attrgetter or kind is methodcaller:
            maker, args = value.__reduce__()
            texts = (a for a in (*args, *getattr(maker, "args", ())) if type(a) is str)
            self._add_attributes({n for text in texts for n in dotted_names(text)})
        self._pending.extend(parts_of(value, label))
        is_ours = str(kind.__module__).partition(".")[0] in ("runtime_core", "numpy")
        if issubclass(kind, ModuleType | type):
            is_ours = is_trusted(
                value.__name__ if kind is ModuleType else value.__module__
            )
        has_attributes = hasattr(kind, "__slots__") or own_attributes(value) is not None
        if has_attributes and not is_ours:
            self._owners[id(value)] = value, label
            self._pending += ((each, each.__name__) for each in _classes(value))
            if issubclass(kind, type):
                self._visit_special_methods(value)
            self._guard_attributes(value, label, self._attributes)

    def _visit_function(self, function: FunctionType) -> None:
        self.seen.update((id(cell), cell) for cell in function.__closure__ or ())
        for code in nested(function.__code__):
            self._functions[id(code)].append(function)
            if id(code) in self._started:
                self._guard_function(function, code)

    def _visit_special_methods(self, kind: type) -> None:
        """No bytecode names `__neg__` for `-x`, so its name counts once it runs."""
        for name, member in list(vars(kind).items()):
            if name.startswith("__") and type(member) is FunctionType:
                self._pending.append((member, f"{kind.__name__}.{name}"))
                self._special_names[id(member.__code__)].add(name)
                if id(member.__code__) in self._started:
                    self._add_attributes({name})

    def _add_attributes(self, names: set[str]) -> None:
        self._attributes |= names
        for owner, label in list(self._owners.values()):
            self._guard_attributes(owner, label, names)

    def _guard_attributes(self, owner: Any, label: str, names: Iterable[str]) -> None:
        kind, own = type(owner), own_attributes(owner) or {}
        is_class, classes = issubclass(kind, type), _classes(owner)
        falls_back = not is_class and (
            hasattr(kind, "__getattr__") or "__getattr__" in own
        )
        is_open = self._all_attributes and not is_class and kind is not ModuleType
        if is_open:
            names = {*names, *(name for name in own if type(name) is str)}
        if is_open or falls_back:
            self._guard(f"vars({label})", _guards.OWN_NAMES, owner)
        is_plain = not falls_back and type(kind.__getattribute__) is not FunctionType
        for name in sorted(names):
            path = f"{label}.{name}"
            home = next((each for each in classes if name in vars(each)), None)
            inherited = vars(home)[name] if home else MISSING
            is_slot = type(inherited) is MemberDescriptorType and not is_class
            is_data = home and not hasattr(type(inherited), "__get__")
            is_own = name in own and not home and is_plain and not hasattr(kind, name)
            if is_slot or is_data or is_own:
                self._guard(path, _guards.ATTRIBUTE, owner, name)
                continue
            # Reading a method or a property here would make an object, or run code.
            if name in own or name in self._probed or (home and name not in _IMPLICIT):
                self._guard(path, _guards.OWN_ATTRIBUTE, owner, name)
            elif name in self._stored:
                self._absent.append(Guard(path, _guards.OWN_ATTRIBUTE, owner, name))
            for each in classes if home else ():
                self._guard(path, _guards.OWN_ATTRIBUTE, each, name)
            if home and not is_class:
                self._guard(f"type({label})", _guards.TYPE, owner)


def _classes(owner: Any) -> list[type]:
    """Those of the user's in which Python looks for an object's attributes."""
    kind = owner if issubclass(type(owner), type) else type(owner)
    return [each for each in kind.__mro__ if not is_trusted(each.__module__)]


def _added_attributes(names: Guard) -> Iterator[Guard]:
    """For a guard on all of an object's names, one on each that has come since."""
    if not names.holds():
        label = names.label.removeprefix("vars(")[:-1]
        for name in own_attributes(names.owner).keys() - str(names.value).split("\0"):
            guard = Guard(f"{label}.{name}", _guards.OWN_ATTRIBUTE, names.owner, name)
            guard.value = MISSING
            yield guard
