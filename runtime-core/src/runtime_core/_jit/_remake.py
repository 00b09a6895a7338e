"""Python objects that a function makes, and that each replay must make anew.

These are its results, what it stores outside, and what it gives to host calls:
closures included.
"""

from __future__ import annotations

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from runtime_core._jit._tree import Container
from runtime_core._jit.watch._kinds import (
    Role,
    is_users,
    own_attributes,
    role_of,
    slots_of,
)


class Recipe(NamedTuple):
    """`make(parts)` gives an object like the one that `parts` were taken from."""

    make: Callable[[Any], Any]
    parts: Sequence[Any]


def recipe_for(value: Any) -> Recipe | None:
    """None for an object that all replays share."""
    kind = type(value)
    if container := Container.of(value):
        return Recipe(container.build, container.items(value))
    if kind in (set, bytearray):
        return Recipe(kind, list(value))
    if kind is deque:
        return Recipe(partial(deque, maxlen=value.maxlen), list(value))
    if kind is defaultdict:
        return Recipe(_defaultdict, (value.default_factory, *value, *value.values()))
    if kind is Counter:
        return Recipe(_counter, (*value, *value.values()))
    if issubclass(kind, np.ndarray):
        return Recipe(lambda _: copy.copy(value), ())
    if kind is MethodType:
        return Recipe(_method, (value.__func__, value.__self__))
    if kind is BuiltinMethodType and not isinstance(value.__self__, ModuleType | None):
        return Recipe(_attribute, (value.__self__, value.__name__))
    if kind is partial:
        return Recipe(_partial, (value.func, value.args, value.keywords))
    if kind is FunctionType:
        parts = value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ())
        make = partial(_function, value.__code__, value.__globals__)
        return Recipe(make, parts) if any(parts) else None
    if kind is CellType:
        try:
            return Recipe(_cell, (value.cell_contents,))
        except ValueError:
            return Recipe(_cell, ())
    is_plain = kind is SimpleNamespace or (
        role_of(kind) is Role.INSTANCE and is_users(kind)
    )
    # Both the recorded instance and its copy would be finalised.
    if is_plain and not hasattr(kind, "__del__"):
        own = own_attributes(value)
        slots = [s for name, s in slots_of(kind) if _is_set(s, value)]
        make = partial(_instance, kind, tuple(own), slots)
        return Recipe(make, (*own.values(), *(slot.__get__(value) for slot in slots)))
    return None


def kind_in_words(value: object) -> str:
    return "a variable" if type(value) is CellType else f"a {type(value).__name__}"


def state_of(value: Any) -> object:
    """What `same` can compare, to tell whether an object with a recipe has changed."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    recipe = recipe_for(value)
    return recipe and tuple(recipe.parts)


def find_shared(
    values: Iterable[Any],
    recipe: Callable[[Any], Recipe | None],
    is_outside: Callable[[Any], bool],
) -> str | None:
    """In words, a new object among `values` that can change and cannot be made anew."""
    pending = [(value, False) for value in values]
    entered: dict[int, tuple[object, bool]] = {}
    while pending:
        value, is_leaving = pending.pop()
        name, role = type(value).__name__, role_of(type(value))
        if is_leaving:
            entered[id(value)] = value, False
        elif id(value) in entered:
            # A closure that calls itself shares no state by doing so.
            if entered[id(value)][1] and type(value) not in (FunctionType, CellType):
                return f"a {name} that contains itself"
        elif found := recipe(value):
            entered[id(value)] = value, True
            pending += [(value, True), *((part, False) for part in found.parts)]
        elif role not in (Role.VALUE, Role.CODE) and not is_outside(value):
            if not isinstance(value, tuple | frozenset):
                return f"a {name}"
    return None


def walk(
    values: Iterable[Any], recipe: Callable[[Any], Recipe | None] = recipe_for
) -> Iterator[Any]:
    """`values` and all their parts, in order. What has parts is entered only once."""
    pending = list(values)[::-1]
    entered: dict[int, object] = {}
    while pending:
        yield (value := pending.pop())
        if id(value) not in entered and (found := recipe(value)):
            entered[id(value)] = value
            pending += reversed(found.parts)


def _is_set(slot: Any, value: object) -> bool:
    try:
        slot.__get__(value)
    except AttributeError:
        return False
    return True


def _instance(kind: Any, names: Sequence[str], slots: Sequence[Any], parts: Any) -> Any:
    """`__init__` has run already, when the function was recorded."""
    value = kind() if kind is SimpleNamespace else object.__new__(kind)
    own_attributes(value).update(zip(names, parts, strict=False))
    for slot, part in zip(slots, parts[len(names) :], strict=True):
        slot.__set__(value, part)
    return value


def pairs(parts: Sequence[Any]) -> dict[Any, Any]:
    """The dict whose keys, and then values, are `parts`."""
    half = len(parts) // 2
    return dict(zip(parts[:half], parts[half:], strict=True))


def _defaultdict(parts: Any) -> Any:
    return defaultdict(parts[0], pairs(parts[1:]))


def _counter(parts: Any) -> Any:
    return Counter(pairs(parts))


def _method(parts: Any) -> MethodType:
    return MethodType(*parts)


def _attribute(parts: Any) -> Any:
    return getattr(*parts)


def _cell(parts: Any) -> CellType:
    return CellType(*parts)


def _partial(parts: Any) -> Any:
    function, args, keywords = parts
    return partial(function, *args, **keywords)


def _function(code: Any, namespace: dict[str, Any], parts: Any) -> FunctionType:
    function = FunctionType(code, namespace, None, parts[0], parts[2:])
    function.__kwdefaults__ = parts[1]
    return function
