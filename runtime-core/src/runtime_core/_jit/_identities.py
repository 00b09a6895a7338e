"""Comparisons that a stand-in would answer otherwise than the argument itself."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from runtime_core._errors import CaptureError
from runtime_core._jit._signature import Node, Signature
from runtime_core._runtime._buffer import Buffer, RecordedBuffer
from runtime_core._symbolic import Var, caller

_STOOD_FOR = (int, float, np.generic, Buffer)


class Identities:
    """Refuses such comparisons.

    Attributes:
        distinct: The path of each argument that a replay must check, with the outside
            buffer that it must not be.
    """

    def __init__(self) -> None:
        self.distinct: dict[tuple[str, Buffer], None] = {}
        self._arguments: dict[int, Node] = {}

    def start(self, signature: Signature) -> None:
        self._arguments = {id(node.stand_in): node for node in signature.buffers}

    def compare(self, value: Any, others: Collection[Any]) -> None:
        """The function is about to look for `value` among `others`."""
        if value is Var or value is RecordedBuffer:
            if any(
                type(o) is type and issubclass(o, _STOOD_FOR) and o is not value
                for o in others
            ):
                raise CaptureError(
                    "this is the type of a stand-in, and not that of the argument",
                    at=caller(),
                    hint="use isinstance, which answers as for the argument",
                )
        elif node := self._arguments.get(id(value)):
            for other in (each for each in others if type(each) is Buffer):
                if node.value is other:
                    raise CaptureError(
                        f"the argument {node.path} is compared with the same buffer "
                        "from outside, but the function has only a stand-in for it",
                        at=caller(),
                        hint="compare them before the call, and pass the answer in",
                    )
                self.distinct[node.path, other] = None
