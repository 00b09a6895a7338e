"""Guards on a running function's closure variables, defaults and code.

A frame shows its code object but not its function. So the guards go on every outside
function that has that code.
"""

from __future__ import annotations

import gc
from collections import defaultdict
from types import CodeType, FunctionType
from typing import Any

from runtime_core._base import _guard
from runtime_core._guards._attributes import Attributes
from runtime_core._guards._items import Items
from runtime_core._guards._kinds import fixed_parts, is_users, is_users_function
from runtime_core._guards._reads import Reads, nested


class Functions:
    """Adds those guards. Tables use a code object's id, as two may compare equal."""

    def __init__(self, reads: Reads, items: Items, attributes: Attributes) -> None:
        self._reads, self._items, self._attributes = reads, items, attributes
        # For each code object that has run: how many of its functions have guards.
        self._guarded: dict[int, int] = {}
        self._defined: set[int] = set()
        # The closure variables that each code object has used, and if it stores them.
        self._cells: dict[int, dict[str, bool]] = defaultdict(dict)
        # The methods that standard code or an operator may call: class and name.
        self._methods: dict[int, list[tuple[type, str]]] = defaultdict(list)

    def has_defined(self, function: FunctionType) -> bool:
        """Whether code that ran contains the function's `def` or `lambda`."""
        return id(function.__code__) in self._defined

    def start(self, code: CodeType) -> None:
        """Guard the functions of a code object whose frame is starting."""
        if id(code) not in self._guarded:
            self._guarded[id(code)] = 0
            self._defined.update(map(id, nested(code)[1:]))
            self._find(code)
        for kind, name in self._methods.pop(id(code), ()):
            self._attributes.guard_member(kind.__mro__, name)
        functions = self._reads.functions[id(code)]
        for function in functions[self._guarded[id(code)] :]:
            self._guarded[id(code)] += 1
            self._guard_function(function, code)

    def use_cell(self, code: CodeType, name: str, stores: bool) -> None:
        """Guard a closure variable that code is about to read or assign."""
        used = self._cells[id(code)]
        if name != "__class__" and used.get(name) not in (True, stores):
            used[name] = stores
            for function in self._reads.functions[id(code)]:
                self._guard_cell(function, name, stores)

    def add_methods(self, kind: type) -> None:
        """Note a class whose methods may run without an instruction that names them."""
        reads = self._reads
        for home in filter(is_users, kind.__mro__):
            for name, member in list(vars(home).items()):
                label = f"{home.__name__}.{name}"
                parts: list[Any] = [part for part, _ in fixed_parts(member, label)]
                for function in filter(is_users_function, (member, *parts)):
                    if not reads.is_outside(function):
                        reads.see(function, label)
                    self._methods[id(function.__code__)].append((kind, name))

    def _find(self, code: CodeType) -> None:
        """If a closure's function is not known yet, ask the garbage collector."""
        reads = self._reads
        if reads.functions[id(code)] or id(code) in self._defined:
            return
        if set(code.co_freevars) - {"__class__"}:
            found = [f for f in gc.get_referrers(code) if type(f) is FunctionType]
            for function in found:
                reads.see(function, code.co_name)
            if not found:
                reads.note_gap(
                    f"gc.freeze has hidden the closure of {code.co_qualname}",
                    "call that function through a variable, or call gc.unfreeze()",
                )

    def _guard_function(self, function: FunctionType, code: CodeType) -> None:
        for name, stores in self._cells[id(code)].items():
            self._guard_cell(function, name, stores)
        # Tools that reload edited modules replace these in place.
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if code is function.__code__ and getattr(function, name):
                label = f"{function.__name__}.{name}"
                value = self._reads.read(label, _guard.ATTRIBUTE, function, name)
                if name != "__code__":
                    self._items.contents(value)

    def _guard_cell(self, function: FunctionType, name: str, stores: bool) -> None:
        names = function.__code__.co_freevars
        if name not in names:  # it is a local variable of that function
            return
        cell = (function.__closure__ or ())[names.index(name)]
        if stores:
            self._reads.store(cell)
        self._reads.read(name, _guard.CELL, cell)
