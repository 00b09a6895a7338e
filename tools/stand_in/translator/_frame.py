"""The names in scope in one function, and where their values live."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ._syntax import Function, Label, Unsupported, Variable

LOCAL_ALIGNMENT = 128
_RESERVED_REGISTERS = 2  # RESUME_AT and LOCAL_BASE


@dataclass(frozen=True)
class Symbol:
    """A variable: its space, and a C expression for its address there."""

    space: str
    address: str
    nbytes: int
    start: int = 0  # of a parameter, in its kernel's parameters or function's frame


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def lay_out(variables: Iterable[Variable]) -> list[int]:
    """Return the offset of each variable in a struct of them all."""
    starts, end = [], 0
    for variable in variables:
        starts.append(round_up(end, variable.alignment))
        end = starts[-1] + variable.nbytes
    return starts


class Globals:
    """What the functions of a module share."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.functions = {function.name: function for function in functions}
        self.numbers = {name: i for i, name in enumerate(self.functions)}
        self.variables: list[Variable] = []
        self._shared_count = 0

    def declare(self, variable: Variable) -> Symbol:
        if variable.space == "shared" and variable.extern:
            return Symbol("shared", "DYNAMIC_SHARED", 0)
        if variable.space == "shared":
            # The array gets exactly the alignment that it declares, so that code which
            # assumes more is caught.
            address = f"(SHARED_ARRAY({self._shared_count}) + {variable.alignment})"
            self._shared_count += 1
            return Symbol("shared", address, variable.nbytes)
        if variable.extern or variable.space not in ("global", "const"):
            raise Unsupported(f"the variable {variable.name} has no storage here")
        self.variables.append(variable)
        address = f"t->variables[{len(self.variables) - 1}]"
        return Symbol("global", address, variable.nbytes)


class Frame:
    """A function's registers and local memory, which grow as it is translated.

    A device function's results and parameters are the first of its local memory.
    """

    def __init__(
        self, function: Function, module: Globals, symbols: Mapping[str, Symbol]
    ) -> None:
        self.function, self.module = function, module
        self.names = ChainMap[str, int | Symbol | Label]({}, dict(symbols))
        self.register_count, self.local_nbytes = _RESERVED_REGISTERS, 0
        self.parameters: list[Symbol] = []
        self.callees: set[str] = set()
        self.shared: set[Symbol] = set()  # the static arrays that it names
        self._last_number = 0
        signature = [*function.results, *function.parameters]
        for variable, start in zip(signature, lay_out(signature), strict=True):
            if function.is_kernel:
                symbol = Symbol("param", str(start), variable.nbytes, start)
                self.parameters.append(symbol)
                self.names[variable.name] = symbol
            else:
                self.declare(variable)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents

    def new_number(self) -> int:
        """Return an unused number for a label, or for a point at which to resume."""
        self._last_number += 1
        return self._last_number

    def declare_registers(self, names: list[str]) -> None:
        self.names.update({n: i for i, n in enumerate(names, self.register_count)})
        self.register_count += len(names)

    def declare_label(self, label: Label) -> None:
        self.names[label.name] = Label(f"label{self.new_number()}", label.targets)

    def declare(self, variable: Variable) -> None:
        if variable.space not in ("local", "param"):
            self.names[variable.name] = self.module.declare(variable)
            return
        if variable.alignment > LOCAL_ALIGNMENT:
            raise Unsupported(f"{variable.name} is aligned to {variable.alignment}")
        start = round_up(self.local_nbytes, variable.alignment)
        self.local_nbytes = start + variable.nbytes
        address = f"(r[LOCAL_BASE].u64 + {start})"
        self.names[variable.name] = Symbol("local", address, variable.nbytes, start)

    def label(self, name: str) -> Label:
        label = self.names[name]
        assert isinstance(label, Label)
        return label

    def symbol(self, name: str) -> Symbol:
        symbol = self.names.get(name)
        if not isinstance(symbol, Symbol):
            raise Unsupported(f"the operand {name} is unknown")
        if symbol.space == "shared" and symbol.nbytes:
            self.shared.add(symbol)
        return symbol
