"""Finding what a function reads from outside, while it is being recorded.

Python's bytecode tells which names a function reads, but not from which objects. So
each time that new code starts to run, its attribute names are tried on every object
that can be reached from outside the recording. That guards too much rather than too
little, and takes each value before the code has a chance to rebind it.
"""

from __future__ import annotations

import dis
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, lru_cache, partial
from types import (
    CodeType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any
from weakref import ReferenceType

import numpy as np

from runtime_core import _guards
from runtime_core._guards import MISSING, Guard, is_trusted
from runtime_core._jit._collection import no_collection
from runtime_core._runtime._buffer import Buffer

_ATOMS = {int, float, complex, bool, str, bytes, type(None), range, Buffer}
# What Python looks up on a class without the bytecode naming it.
_IMPLICIT = (
    "__call__",
    "__getitem__",
    "__getattr__",
    "__iter__",
    "__enter__",
    "__get__",
)
_BY_COMPUTED_NAME = {
    *("getattr", "setattr", "hasattr", "vars", "__dict__"),
    *("attrgetter", "asdict", "astuple"),
}


@dataclass(frozen=True)
class _Names:
    """The names in one code object."""

    globals: frozenset[str]
    cells: frozenset[str]
    attributes: frozenset[str]
    stored: frozenset[str]
    modules: frozenset[str]
    strings: frozenset[str]


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    instructions = list(dis.get_instructions(code))

    def named(*parts: str) -> frozenset[str]:
        found = (i for i in instructions if any(part in i.opname for part in parts))
        # An opcode such as SET_FUNCTION_ATTRIBUTE matches, and names nothing.
        return frozenset(i.argval for i in found if isinstance(i.argval, str))

    return _Names(
        globals=named("_GLOBAL", "LOAD_NAME"),
        cells=named("DEREF") & set(code.co_freevars),
        attributes=named("_ATTR", "LOAD_METHOD", "IMPORT_FROM"),
        stored=named("STORE_ATTR"),
        modules=named("IMPORT_NAME"),
        strings=frozenset(
            c for c in code.co_consts if type(c) is str and c.isidentifier()
        ),
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _importable(name: str, package: object) -> Iterator[str]:
    """The modules that `import name` may give, also as a relative import."""
    yield from (name, name.partition(".")[0])
    while isinstance(package, str) and package:
        yield f"{package}.{name}".rstrip(".")
        package = package.rpartition(".")[0]


def root_array(array: Any) -> Any:
    """The object that owns an array's memory."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array.obj if isinstance(array, memoryview) else array


class Watcher:
    """Collects guards for the Python that runs on this thread.

    Attributes:
        arrays: The labels of the NumPy arrays found outside, by their root's id.
        seen: The objects found outside, by id.
        gap: Why guards may be missing, if they may.
    """

    def __init__(self) -> None:
        self.guards: dict[object, Guard] = {}
        self.arrays: dict[int, str] = {}
        self.seen: dict[int, object] = {}
        self.gap: str | None = None
        self._outer_trace: Any = None
        self._trace = self._on_call
        self._started: dict[int, CodeType] = {}
        self._functions: dict[int, list[FunctionType]] = {}
        self._defined: set[int] = set()
        self._pending: deque[tuple[object, str]] = deque()
        self._owners: list[tuple[object, str]] = []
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
        self._has_failed = False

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
            self._pending.extend(_parts(value, ""))
        self._explore()

    def close(self) -> None:
        """Let go of all objects now, as the watcher refers to itself."""
        vars(self).clear()

    @contextmanager
    def watching(self) -> Iterator[None]:
        # A collection runs others' callbacks and finalisers, which would be guarded.
        with no_collection(), self._tracing():
            yield

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        self._outer_trace = sys.gettrace()
        sys.settrace(self._trace)
        try:
            yield
        finally:
            is_replaced = sys.gettrace() is not self._trace
            if self._has_failed or not is_replaced:
                sys.settrace(self._outer_trace)
            # At a debugger's prompt, Python calls no trace function at all.
            if is_replaced or not self._started:
                self.gap = "a debugger took over the tracing that finds guards"
            elif imported := self._not_imported & sys.modules.keys():
                self.gap = f"the function imports {min(imported)}"
            self.guards |= {g.identity: g for g in self._absent if not g.holds()}

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._outer_trace if before is self._trace else before)
        try:
            yield
        finally:
            sys.settrace(before)

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        if id(code) not in self._started:
            self._started[id(code)] = code
            if not is_trusted(frame.f_globals.get("__name__")):
                self._has_failed = True  # if this raises, Python stops all tracing
                self._start(code, frame.f_globals)
                self._has_failed = False
        if self._outer_trace is None:
            return None
        # A coverage tool goes on working, though it may install itself again.
        local_trace = self._outer_trace(frame, event, arg)
        sys.settrace(self._trace)
        return local_trace

    def _start(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if code.co_name == "<module>":
            return  # an import runs once, and is no part of the step
        names = _names_in(code)
        self._defined.update(map(id, _nested(code)))
        for name in names.globals:
            self._guard(name, _guards.NAME, namespace, name)
        for function in self._functions.get(id(code), ()):
            self._guard_closure(function, code)
        for name in names.modules:
            for module in _importable(name, namespace.get("__package__")):
                if module not in sys.modules:
                    self._not_imported.add(module)
                self._pending.append((sys.modules.get(module), module))
        self._explore()
        new = names.attributes - self._attributes
        new |= names.stored - self._stored
        self._stored |= names.stored
        revisit = False
        if _BY_COMPUTED_NAME & (names.globals | names.attributes):
            self._probed |= names.strings
            new |= names.strings
            revisit = self._all_attributes = True
        if self._all_attributes:
            new |= self._strings - self._attributes
        self._attributes |= new
        if new or revisit:
            for owner, label in list(self._owners):
                self._guard_attributes(owner, label, new)
        self._explore()

    def _guard_closure(self, function: FunctionType, code: CodeType) -> None:
        """Guard what `code`, which is the function's or nested in it, takes from it."""
        cells = zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
        for name, cell in cells:
            if name in _names_in(code).cells:
                self._guard(name, _guards.CELL, cell)
        if code is function.__code__:
            defaults = [*(function.__defaults__ or ()), function.__kwdefaults__]
            self._pending.append((defaults, f"a default of {function.__name__}"))

    def _guard(self, label: str, way: str, owner: object, key: object = None) -> None:
        guard = Guard(label, way, owner, key)
        if self.guards.setdefault(guard.identity, guard) is guard:
            self._pending.append((guard.value, label))

    def _explore(self) -> None:
        while self._pending:
            value, label = self._pending.popleft()
            if type(value) is str:
                self._strings.add(value)
            elif type(value) not in _ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value, label)

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray | bytearray):
            self.arrays[id(root_array(value))] = label
            return
        if kind is FunctionType:
            module = value.__globals__.get("__name__")
            self.seen.update((id(cell), cell) for cell in value.__closure__ or ())
            for code in _nested(value.__code__):
                self._functions.setdefault(id(code), []).append(value)
                if id(code) in self._started and not is_trusted(module):
                    self._guard_closure(value, code)
        self._pending.extend(_parts(value, label))
        is_ours = str(kind.__module__).partition(".")[0] in ("runtime_core", "numpy")
        if issubclass(kind, ModuleType | type):
            is_ours = is_trusted(
                value.__name__ if kind is ModuleType else value.__module__
            )
        if not is_ours and (hasattr(kind, "__slots__") or _own(value) is not None):
            self._owners.append((value, label))
            self._guard_attributes(value, label, self._attributes)

    def _guard_attributes(self, owner: Any, label: str, names: Iterable[str]) -> None:
        own, is_class = _own(owner) or {}, issubclass(type(owner), type)
        classes = [
            kind
            for kind in (owner if is_class else type(owner)).__mro__
            if not is_trusted(kind.__module__)
        ]
        if self._all_attributes and not is_class and type(owner) is not ModuleType:
            names = {*names, *own}
        for name in sorted(names):
            path = f"{label}.{name}"
            home = next((kind for kind in classes if name in vars(kind)), None)
            inherited = vars(home)[name] if home else MISSING
            is_slot = type(inherited) is MemberDescriptorType and not is_class
            if is_slot or (home and not hasattr(type(inherited), "__get__")):
                self._guard(path, _guards.ATTRIBUTE, owner, name)
                continue
            # Reading a method or a property here would make an object, or run code.
            if name in own or name in self._probed or (home and name not in _IMPLICIT):
                self._guard(path, _guards.OWN_ATTRIBUTE, owner, name)
            elif name in self._stored:
                self._absent.append(Guard(path, _guards.OWN_ATTRIBUTE, owner, name))
            for kind in classes if home else ():
                self._guard(path, _guards.OWN_ATTRIBUTE, kind, name)


def _own(value: object) -> Any:
    """An object's `__dict__`, found without running any code of its class."""
    if issubclass(type(value), type):
        return vars(value)
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None


def _parts(value: Any, label: str) -> Iterator[tuple[object, str]]:
    """What code can get out of an object without naming an attribute."""
    kind = type(value)
    if issubclass(kind, dict | MappingProxyType):
        for key, item in list(value.items()):
            if type(item) not in _ATOMS:
                yield item, f"{label}[{key!r}]"
    elif issubclass(kind, list | tuple | set | frozenset | deque):
        for i, item in enumerate(list(value)):
            if type(item) not in _ATOMS:
                yield item, f"{label}[{i}]"
    elif kind is MethodType:
        yield value.__func__, label
        yield value.__self__, "self"
    elif issubclass(kind, UserDict | UserList | ChainMap):
        yield _own(value), label
    elif issubclass(kind, partial):
        yield value.func, label
        yield value.args, f"{label}.args"
        yield value.keywords, f"{label}.keywords"
    elif issubclass(kind, property):
        yield (value.fget, value.fset), label
    elif issubclass(kind, staticmethod | classmethod):
        yield value.__func__, label
    elif str(kind.__module__).startswith("runtime_core._schedule") and is_dataclass(
        kind
    ):
        for field in fields(kind):
            yield getattr(value, field.name), f"{label}.{field.name}"
    elif kind is cached_property:
        yield value.func, label
    elif kind is ReferenceType:
        yield value(), label
    elif kind is FunctionType and is_trusted(value.__globals__.get("__name__")):
        # A standard decorator's wrapper is not followed, but what it wraps is.
        yield getattr(value, "__wrapped__", None), label
    elif kind is not FunctionType and not issubclass(kind, type | ModuleType):
        yield (_own(value) or {}).get("__wrapped__"), label
