"""Matching a call's arguments to a kernel's parameters. No other code does that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from runtime_core._base._errors import ArgumentError
from runtime_core._device._state import DeviceState, Kind
from runtime_core._launch._parameters import Constant, Parameter, Trait, default_float
from runtime_core._launch._rules import rule_for

# From a call's arguments, gives the parameters and the argument for each.
Bind: TypeAlias = Callable[
    [Sequence[Any], Mapping[str, Any]], tuple[Sequence[Parameter], Sequence[Any]]
]


class Given(NamedTuple):
    """Stands for the argument at a position, or with a keyword."""

    place: int | str


class Binding:
    """The parameters of a kernel, matched to the arguments of one launch on one device.

    Attributes:
        values: The argument or the default for each parameter.
        traits: What the kernel is specialised on, for each parameter.

    Raises:
        ArgumentError: The arguments do not fit.
    """

    def __init__(
        self, kernel: str, bind: Bind, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._kernel, self._bind, self._call = kernel, bind, (len(args), [*kwargs])
        self.parameters, self.values = bind(args, kwargs)
        pairs = zip(self.parameters, self.values, strict=True)
        self.rules = [rule_for(kernel, *pair) for pair in pairs]
        for rule in self.rules:
            if rule.trait is float:
                rule.trait = default_float([each.trait for each in self.rules])
        self.traits: tuple[Trait, ...] = tuple(rule.trait for rule in self.rules)

    def operands(self) -> list[Any]:
        """The buffers and numbers that the kernel is launched with."""
        pairs = zip(self.rules, self.values, strict=True)
        return [operand for rule, value in pairs for operand in rule.operands(value)]

    def origins(self) -> Sequence[Any]:
        """For each parameter, a `Given`, or else its default."""
        count, keywords = self._call
        given = [*map(Given, range(count))], {key: Given(key) for key in keywords}
        return self._bind(*given)[1]

    def constant_places(self) -> set[int | str]:
        """The positions and keywords of the arguments that are compiled in."""
        return {
            origin.place
            for origin, trait in zip(self.origins(), self.traits, strict=True)
            if type(origin) is Given and type(trait) is Constant
        }

    def device(self) -> DeviceState | None:
        """The device of the buffers, if there are any."""
        places = {
            trait.device: parameter.name
            for parameter, trait in zip(self.parameters, self.traits, strict=True)
            if isinstance(trait, Kind)
        }
        if len(places) > 1:
            for device in places:
                if device._driver.should_reopen():
                    device._driver.wait()  # a lost device explains more, so it raises
            where = ", ".join(f"{name!r} is on {d.name}" for d, name in places.items())
            raise ArgumentError(
                f"{self._kernel}: the buffers are on different devices: {where}",
                hint="move them to one with buffer.to(device)",
            )
        return next(iter(places), None)
