"""The containers that arguments and results may be nested in."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple


class Container(NamedTuple):
    """A tuple, list, dict or dataclass, without its items.

    `keys` are positions, keys or attribute names.
    """

    kind: type
    keys: tuple[Any, ...]

    @staticmethod
    def of(value: Any) -> Container | None:
        """None if `value` is not a container that the JIT looks into."""
        kind = type(value)
        if kind in (tuple, list) or (
            isinstance(value, tuple) and hasattr(kind, "_make")
        ):
            return Container(kind, tuple(range(len(value))))
        if kind in (dict, OrderedDict):
            return Container(kind, tuple(value))
        if dataclasses.is_dataclass(kind):
            fields = [
                f.name for f in dataclasses.fields(kind) if hasattr(value, f.name)
            ]
            names = dict.fromkeys([*fields, *getattr(value, "__dict__", ())])
            return Container(kind, tuple(names))
        return None

    @property
    def has_attributes(self) -> bool:
        return not issubclass(self.kind, tuple | list | dict)

    def items(self, value: Any) -> list[Any]:
        if self.has_attributes:
            return [getattr(value, key) for key in self.keys]
        return [value[key] for key in self.keys]

    def path(self, parent: str, key: Any) -> str:
        """How Python would spell an item."""
        if fields := getattr(self.kind, "_fields", None):
            return f"{parent}.{fields[key]}"
        return f"{parent}.{key}" if self.has_attributes else f"{parent}[{key!r}]"

    def build(self, items: Sequence[Any]) -> Any:
        """A container like this one, with other items."""
        kind: Any = self.kind
        if issubclass(kind, dict):
            return kind(zip(self.keys, items, strict=True))
        if not self.has_attributes:
            return getattr(kind, "_make", kind)(items)
        # `__init__` may convert or validate, and has done so already.
        value = object.__new__(kind)
        for key, item in zip(self.keys, items, strict=True):
            object.__setattr__(value, key, item)
        return value
