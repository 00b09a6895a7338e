"""Python objects that a function makes, and that each replay must make anew.

These are its results, and what it gives to host calls: closures included.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from runtime_core._jit._tree import Container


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
