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
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from runtime_core import _guards
from runtime_core._errors import CaptureError
from runtime_core._guards import Guard, is_trusted
from runtime_core._jit._attributes import Attributes, classes_of, has_users_attributes
from runtime_core._jit._bytecode import dotted_names, importable, names_in, nested
from runtime_core._jit._collection import no_collection
from runtime_core._jit._reach import (
    ATOMS,
    CACHED_FUNCTION,
    parts_of,
    root_array,
    strings_in,
)
from runtime_core._jit._spelling import Spelling
from runtime_core._jit._tracer import Tracer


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
        self._attributes = Attributes()
        # Strings from outside, which may be computed names as they stand.
        self._strings: set[str] = set()
        self._spelling = Spelling()
        # The ids of the dicts of globals or modules in which names are computed.
        self._searched: set[int] = set()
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
            self._guard_new_results()
            added = self._attributes.added(self.guards.values())
            self.guards = {guard.identity: guard for guard in added} | self.guards

    def paused(self) -> AbstractContextManager[None]:
        return self._tracer.paused()

    def _guard_new_results(self) -> None:
        """Those that the function has put into caches are outside from now on."""
        known = len(self.guards)
        for cached, label in self._caches:
            self._pending.extend(parts_of(cached, label))
        self._explore()
        for guard in list(self.guards.values())[known:]:
            if guard.key in self._attributes.stored:  # too late to see it change
                self.gap = f"the function may have rebound {guard.label}"

    def _on_exception(self, error: BaseException, code: CodeType) -> None:
        if isinstance(error, CaptureError):
            if "CaptureError" not in code.co_names:
                self.refusal = self.refusal or error
            elif self.refusal is error:
                self.refusal = None
        elif isinstance(error, AttributeError) and id(error.obj) in self._owners:
            self._attributes.probed.add(name := str(error.name))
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
        self._spelling.add_texts(names.texts)
        if "globals" in names.globals:
            self._search(namespace)
        if names.finds_modules:
            self._search(sys.modules)
            if (own := namespace.get("__name__")) in sys.modules:
                self._guard(own, _guards.NAME, sys.modules, own)
        self._explore()
        known = self._attributes
        new = {*names.attributes, *self._special_names[id(code)]} - known.names
        new |= names.stored - known.stored
        known.stored |= names.stored
        new |= names.probed - known.probed
        known.probed |= names.probed
        if names.computes:
            known.probed |= names.strings
            new |= names.strings
            known.may_be_any = True
        if new or names.computes:
            self._add_attributes(new)
        self._explore()
        if known.may_be_any or self._searched:
            self._guard_computed_names()

    def _search(self, table: dict[str, Any]) -> None:
        if id(table) not in self._searched:
            self._searched.add(id(table))
            self._spelling.add_names(table, table)

    def _guard_computed_names(self) -> None:
        """What they lead to may have more strings, and so spell more names."""
        known = self._attributes.names
        while (spelt := self._spelling.take()) or not self._strings <= known:
            for name, place in spelt:
                if id(place) in self._owners:
                    self._guard_attributes(*self._owners[id(place)], [name])
                elif place is not sys.modules or not is_trusted(name):
                    self._guard(name, _guards.NAME, place, name)
            if new := self._strings - known:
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
        self._keep(Guard(label, way, owner, key))

    def _keep(self, guard: Guard) -> None:
        guard = self.guards.setdefault(guard.identity, guard)
        if guard.way != _guards.OWN_NAMES:  # no code gets that string
            self._pending.append((guard.value, guard.label))

    def _explore(self) -> None:
        while self._pending:
            value, label = self._pending.popleft()
            if type(value) is str and value not in self._strings:
                self._strings.add(value)
                self._spelling.add_texts([value])
            elif type(value) not in ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value, label)

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray | bytearray):
            self.arrays[id(root_array(value))] = label
        elif kind is FunctionType:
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
        self._spelling.add_texts(strings_in(value))
        if has_users_attributes(value):
            if issubclass(kind, type | ModuleType):
                self._spelling.add_names(vars(value), value)
            self._owners[id(value)] = value, label
            self._pending += ((each, each.__name__) for each in classes_of(value))
            if issubclass(kind, type):
                self._pending.append((kind, kind.__name__))
                self._visit_special_methods(value)
            self._guard_attributes(value, label, self._attributes.names)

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
        self._attributes.names |= names
        for owner, label in list(self._owners.values()):
            self._guard_attributes(owner, label, names)

    def _guard_attributes(self, owner: Any, label: str, names: Iterable[str]) -> None:
        for guard in self._attributes.guards(owner, label, names):
            self._keep(guard)
        # Their strings are not followed, or a library's would lead through all of it.
        for guard in self._attributes.settings(owner, label):
            self.guards.setdefault(guard.identity, guard)
