"""What code can get out of an object, found without running any code of the user's."""

from __future__ import annotations

import gc
import threading
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum, EnumType
from functools import cache, cached_property, partial, partialmethod
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, get_origin
from weakref import (
    ProxyTypes,
    ReferenceType,
    WeakKeyDictionary,
    WeakMethod,
    WeakSet,
    WeakValueDictionary,
)

import numpy as np

from runtime_core._guards import is_trusted
from runtime_core._runtime._buffer import Buffer
from runtime_core._runtime._sharded import PerDevice

# These have neither parts nor attributes that can be rebound.
ATOMS = {int, float, complex, bool, str, bytes, type(None), range, Buffer}
CACHED_FUNCTION: type = type(cache(int))
_MAPPINGS = (dict, MappingProxyType, WeakKeyDictionary, WeakValueDictionary)
_COLLECTIONS = (list, tuple, set, frozenset, deque, WeakSet)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def root_array(array: Any) -> Any:
    """The object that owns an array's memory."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array.obj if isinstance(array, memoryview) else array


def own_attributes(value: object) -> Any:
    """An object's `__dict__`, or None."""
    if issubclass(type(value), type):
        return vars(value)
    base = threading.local if issubclass(type(value), threading.local) else object
    try:
        return base.__getattribute__(value, "__dict__")
    except AttributeError:
        return None


def parts_of(value: Any, label: str) -> Iterator[tuple[object, str]]:
    """The objects that need no attribute's name to be reached, with their labels."""
    kind = type(value)
    if issubclass(kind, _MAPPINGS):
        for key, item in list(value.items()):
            is_plain = type(key) in ATOMS or type(key) is tuple
            if type(key) not in ATOMS:
                yield key, f"a key of {label}"
            if type(item) not in ATOMS:
                yield item, f"{label}[{repr(key) if is_plain else '…'}]"
    elif issubclass(kind, _COLLECTIONS):
        for i, item in enumerate(list(value)):
            if type(item) not in ATOMS:
                yield item, f"{label}[{i}]"
    elif issubclass(kind, _DICT_VIEWS):
        yield list(value), label
    elif issubclass(kind, np.ndarray) and value.dtype == object:
        yield list(value.flat), f"{label}.flat"
    elif kind is PerDevice:
        yield value.values, f"{label}.values"
    elif issubclass(kind, EnumType):
        yield vars(value).get("_member_map_"), label
    elif issubclass(kind, Enum):
        yield own_attributes(value).get("_value_"), f"{label}.value"
    elif kind.__module__ in ("typing", "types") and get_origin(value):
        yield get_origin(value), label
    elif kind is BuiltinMethodType:
        yield value.__self__, f"{label}.__self__"
    elif kind is MethodType:
        yield value.__func__, label
        yield value.__self__, "self"
    elif issubclass(kind, UserDict | UserList | ChainMap):
        yield own_attributes(value), label
    elif issubclass(kind, partial | partialmethod):
        yield value.func, label
        yield value.args, f"{label}.args"
        yield value.keywords, f"{label}.keywords"
    elif issubclass(kind, property):
        yield (value.fget, value.fset), label
    elif issubclass(kind, staticmethod | classmethod):
        yield value.__func__, label
    elif _is_schedule_item(kind):
        for field in fields(kind):
            yield getattr(value, field.name), f"{label}.{field.name}"
    elif kind is cached_property:
        yield value.func, label
    elif kind is CACHED_FUNCTION:
        yield value.__wrapped__, label
        yield from ((result, f"{label}(…)") for result in _cached_instances(value))
    elif kind is ReferenceType or kind is WeakMethod:
        yield value(), label
    elif kind in ProxyTypes:
        # A proxy shows its object only through that object's bound methods.
        with suppress(ReferenceError, AttributeError):
            yield value.__sizeof__.__self__, label
    elif kind is FunctionType and is_trusted(value.__globals__.get("__name__")):
        # A standard decorator's wrapper is not followed, but what it wraps is.
        yield getattr(value, "__wrapped__", None), label
        yield getattr(value, "registry", None), f"{label}.registry"  # singledispatch
    elif kind is not FunctionType and not issubclass(kind, type | ModuleType):
        yield (own_attributes(value) or {}).get("__wrapped__"), label


def strings_in(value: Any) -> list[str]:
    """The strings that a container has as items or keys."""
    items: list[object] = []
    if issubclass(type(value), _MAPPINGS):
        items = [*value.keys(), *value.values()]
    elif issubclass(type(value), _COLLECTIONS):
        items = list(value)
    return [item for item in items if type(item) is str]


def _cached_instances(function: object) -> Iterator[object]:
    """Among a cache's results, which only the collector sees, those with attributes."""
    pending, entered = gc.get_referents(function), set()
    while pending:
        item = pending.pop()
        if type(item) in ATOMS or id(item) in entered:
            continue
        entered.add(id(item))
        if own_attributes(item) is not None or hasattr(type(item), "__slots__"):
            yield item
        elif type(item) in (dict, list, tuple):
            pending += list(item.values()) if type(item) is dict else item


def _is_schedule_item(kind: type) -> bool:
    is_ours = str(kind.__module__).startswith("runtime_core._schedule")
    return is_ours and is_dataclass(kind)
