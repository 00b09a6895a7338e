"""Comparisons that a stand-in would answer otherwise than the argument itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from runtime_core._api._buffer import Buffer, RecordedBuffer
from runtime_core._base._caller import caller
from runtime_core._base._errors import CaptureError
from runtime_core._jit._signature import Node, Signature
from runtime_core._symbolic import Var

_STOOD_FOR = (int, float, np.generic, Buffer)


class Identities:
    """Refuses such comparisons.

    Attributes:
        distinct: By an argument's path, the ids of outside objects that it must not be.
    """

    def __init__(self) -> None:
        self.distinct: dict[str, set[int]] = defaultdict(set)
        self._containers: list[Node] = []
        self._arguments: dict[int, Node] = {}

    def start(self, signature: Signature) -> None:
        self._arguments = {id(node.stand_in): node for node in signature.buffers}
        self._containers = [node for node in signature.nodes if node.container]

    def compare(self, value: Any, others: Iterable[Any]) -> bool:
        """The function is about to look for `value` among `others`.

        Says whether it is a stand-in or its `id`, so that all of them matter.
        """
        if value is Var or value is RecordedBuffer:
            if any(_is_stood_for(other) and other is not value for other in others):
                raise CaptureError(
                    "this is the type of a stand-in, and not that of the argument",
                    at=caller(),
                    hint="use isinstance, which answers as for the argument",
                )
            return False
        is_id = type(value) is int
        node = self._arguments.get(value if is_id else id(value))
        if node is None:
            return False
        for other in others:
            if type(other) is (int if is_id else Buffer):
                number: Any = other if is_id else id(other)
                if number == id(node.value):
                    raise CaptureError(
                        f"the argument {node.path} is compared with the same buffer "
                        "from outside, but the function has only a stand-in for it",
                        at=caller(),
                        hint="name the parameter in `static`, so that the function "
                        "gets the buffer itself",
                    )
                self.distinct[node.path].add(number)
        return True

    def check_changed(self, owners: Iterable[object]) -> None:
        """Raise if the function has changed an argument, which it reached outside."""
        for owner, node in product(owners, self._containers):
            if owner is node.value:
                raise CaptureError(
                    f"the function changes its argument {node.path}, which it also "
                    "reaches from outside, but it was given a copy",
                    hint="use it in one of the two ways only",
                )
            if type(owner) is type(node.value):
                self.distinct[node.path].add(id(owner))


def _is_stood_for(kind: Any) -> bool:
    return type(kind) is type and issubclass(kind, _STOOD_FOR)
