"""Launching kernels: validation, specialisation, and the generated fast path."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from runtime_core import ir
from runtime_core._dtypes import F32, F64, I32, INTEGERS, LIMITS
from runtime_core._errors import ArgumentError, CompileError, Error
from runtime_core._generate import Source, tuple_of
from runtime_core._guards import Guard, same, write_guards
from runtime_core._runtime._arguments import (
    Constant,
    Parameter,
    Trait,
    as_scalar,
    find_traits,
)
from runtime_core._runtime._buffer import Kind
from runtime_core._runtime._commands import Compiled, Launch, submit
from runtime_core._runtime._recording import outside_recording, thread
from runtime_core._runtime._shapes import Shape, as_lengths, as_shape
from runtime_core._runtime._sharded import by_device
from runtime_core._symbolic import Var, require

if TYPE_CHECKING:
    from runtime_core._runtime._device import Device

_MAX_THREADS = LIMITS[I32][1]
_MAX_GROUPS = 2**60
# Versions of one specialisation, for constants that go back and forth.
_MAX_VERSIONS = 8
_HOW_TO_LAUNCH = "write {0}[groups, threads](…) or {0}.over(shape)(…)"


@dataclass(frozen=True)
class Request:
    """What to specialise a kernel on. `over_rank` is None for an explicit block."""

    device: Device
    traits: tuple[Trait, ...]
    block: ir.Dim3
    over_rank: int | None


class Kernel(ABC):
    """A kernel, launched as `kernel[grid, block](…)` or `kernel.over(shape)(…)`.

    It is compiled at the first launch with each device, block and argument types.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._sites: dict[object, _Site] = {}

    def __getitem__(self, config: Any) -> Callable[..., None]:
        """Launch `grid` groups of `block` threads; each is an int or up to three."""
        if type(config) is not tuple or len(config) != 2:
            raise ArgumentError(
                f"{self.name}[{config!r}] does not give a grid and a block",
                hint=_HOW_TO_LAUNCH.format(self.name),
            )
        grid, block = config
        if type(block) is int is type(grid) and grid > 0:
            site = self._sites.get(block)
            if site and grid * block <= _MAX_THREADS:
                return partial(site.entry, (grid, 1, 1))
        dims = _as_block(block)
        key = dims[0] if dims[1:] == (1, 1) else dims
        site = self._sites.get(key) or self._sites.setdefault(key, _Site(self, dims))
        return partial(site.entry, _as_grid(grid, dims))

    def over(self, shape: Any) -> Callable[..., None]:
        """Launch one thread for each element of `shape`, the last axis fastest."""
        shape = as_shape(shape) or (1,)
        if len(shape) > 3:
            raise ArgumentError(
                f"over() takes up to 3 axes, not the shape {shape}",
                hint="merge some axes with reshape",
            )
        for length in shape:
            # The margin leaves room for the spare threads of any device's last group.
            require(length, _MAX_THREADS - 1024, _too_many_threads, shape)
        require(math.prod(shape), _MAX_GROUPS, _too_many_threads, shape)
        key = "over" * len(shape)
        site = self._sites.get(key) or self._sites.setdefault(key, _Site(self, None))
        return partial(site.entry, shape)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ArgumentError(
            f"the kernel {self.name} cannot be called without a number of threads",
            hint=_HOW_TO_LAUNCH.format(self.name),
        )

    def __repr__(self) -> str:
        return f"Kernel({self.name!r})"

    @abstractmethod
    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Parameter], Sequence[Any]]:
        """The parameters, and the argument for each. Raises `ArgumentError`."""

    @abstractmethod
    def _compile(self, request: Request) -> tuple[Compiled, Sequence[Guard]]:
        """One specialisation, and the guards of the constants that it has read."""

    def _default_device(self) -> Device:
        """Where a launch with no buffers runs."""
        from runtime_core._runtime._discovery import find_device

        return find_device()


def _as_dim3(value: Any, what: str) -> Shape:
    lengths = as_lengths(value, f"the {what}")
    if not 1 <= len(lengths) <= 3:
        raise ArgumentError(f"the {what} has 1 to 3 dimensions, not {value!r}")
    return (*lengths, 1, 1)[:3]


def _as_block(value: Any) -> ir.Dim3:
    x, y, z = block = _as_dim3(value, "block")
    for length in block:
        if isinstance(length, Var):
            length.refuse("a block size")
        if length < 1:
            raise ArgumentError(
                f"the block {value!r} must be at least 1 in each dimension"
            )
    return x, y, z


def _as_grid(value: Any, block: ir.Dim3) -> Shape:
    grid = _as_dim3(value, "grid")
    for groups, threads in zip(grid, block, strict=True):
        if type(groups) is not int or not 0 <= groups * threads <= _MAX_THREADS:
            require(0, groups, _negative_grid, grid)
            require(groups, _MAX_THREADS // threads, _too_many_threads, grid, block)
    require(math.prod(grid), _MAX_GROUPS, _too_many_threads, grid, block)
    return grid


def _negative_grid(grid: Shape) -> Error:
    return ArgumentError(
        f"the grid {grid} has a negative dimension", hint="use 0 to launch nothing"
    )


def _too_many_threads(extent: Shape, block: Shape | None = None) -> Error:
    launch = f"grid {extent} with the block {block}" if block else f"shape {extent}"
    return ArgumentError(
        f"the {launch} has more threads than int32 positions can count",
        hint="spread them over more dimensions, or loop inside the kernel",
    )


@dataclass
class _Version:
    kernel: Compiled
    guards: Sequence[Guard]
    entries: dict[tuple[type, ...], Callable[..., None]]


class _Site:
    """The launches of one kernel with one block, or through `over` with one rank.

    Attributes:
        entry: Takes the extent (the grid, or the shape) and the arguments. It is the
            fast path of the latest signature, which leaves all else to `launch`.
    """

    def __init__(self, kernel: Kernel, block: ir.Dim3 | None) -> None:
        self._kernel, self._block = kernel, block
        self._versions: dict[tuple[Trait, ...], list[_Version]] = {}
        self._fast: Callable[..., None] | None = None
        self.entry: Callable[..., None] = self._first

    def _first(self, extent: Shape, /, *args: Any, **kwargs: Any) -> None:
        # A launcher that was made before the first launch keeps calling this.
        try:
            (self._fast or self.launch)(extent, *args, **kwargs)
        except CompileError as error:
            raise error.with_traceback(None) from error.__cause__

    def launch(self, extent: Shape, /, *args: Any, **kwargs: Any) -> None:
        """The general path."""
        if launches := list(by_device(self._kernel.name, args, kwargs)):
            for own_args, own_kwargs in launches:
                self.launch(extent, *own_args, **own_kwargs)
            return
        name, recorder = self._kernel.name, thread.recorder
        parameters, values = self._kernel._bind(args, kwargs)
        traits = find_traits(name, parameters, values)
        try:
            version = self._version(traits, parameters, len(extent))
        except CompileError as error:
            raise error.with_traceback(None) from error.__cause__
        operands = [
            value
            if isinstance(trait, Kind)
            else as_scalar(value, trait, f"{name}: {p.name!r}")
            for p, trait, value in zip(parameters, traits, values, strict=True)
            if not isinstance(trait, Constant)
        ]
        grid = extent
        if self._block is None:
            operands.append(extent[-1])
            groups = -(-extent[-1] // version.kernel.block[0])
            grid = (groups, *extent[-2::-1], 1, 1)[:3]
        if recorder:
            recorder.add_guards(version.guards)
        else:
            grid = tuple(map(int, grid))  # a symbolic length that has escaped raises
        submit(Launch(version.kernel, grid, tuple(operands)))
        if not recorder and not kwargs and len(args) == len(values):
            types = tuple(map(type, args))
            if types not in version.entries:
                version.entries[types] = self._generate(
                    version, traits, args, len(extent)
                )
            self.entry = self._fast = version.entries[types]

    def _version(
        self, traits: tuple[Trait, ...], parameters: Sequence[Parameter], rank: int
    ) -> _Version:
        for version in self._versions.get(traits, ()):
            if all(guard.holds() for guard in version.guards):
                return version
        with outside_recording():
            device = self._device(traits, parameters)
            limits = device.capabilities
            block = self._block or (limits.preferred_block_size, 1, 1)
            if math.prod(block) > limits.max_block_size:
                raise ArgumentError(
                    f"the block {block} has {math.prod(block)} threads, and "
                    f"{device.name} allows {limits.max_block_size}",
                    hint="use a smaller block and more groups",
                )
            request = Request(device, traits, block, None if self._block else rank)
            version = _Version(*self._kernel._compile(request), entries={})
        older = self._versions.get(traits, [])
        self._versions[traits] = [version, *older[: _MAX_VERSIONS - 1]]
        return version

    def _device(
        self, traits: Sequence[Trait], parameters: Sequence[Parameter]
    ) -> Device:
        places = {
            trait.device: parameter.name
            for parameter, trait in zip(parameters, traits, strict=True)
            if isinstance(trait, Kind)
        }
        if len(places) > 1:
            for device in places:
                if device._driver.should_reopen():
                    device._driver.wait()  # says how it was lost
            where = ", ".join(f"{name!r} is on {d.name}" for d, name in places.items())
            raise ArgumentError(
                f"{self._kernel.name}: the buffers are on different devices: {where}",
                hint="move them to one with buffer.to(device)",
            )
        return next(iter(places), None) or self._kernel._default_device()

    def _generate(
        self, version: _Version, traits: Sequence[Trait], args: Sequence[Any], rank: int
    ) -> Callable[..., None]:
        """What `launch` did for these argument types, as one flat function."""
        source, kernel = Source(), version.kernel
        name = source.name
        general = f"return {name(self.launch)}(extent, *args, **kwargs)"
        source.line(
            f"if kwargs or len(args) != {len(args)}: {general}",
            f"if {name(thread)}.recorder: {general}",
        )
        variables = [f"a{i}" for i in range(len(args))]
        source.line(f"{tuple_of(variables)} = args")
        operands = []
        for a, trait, arg in zip(variables, traits, args, strict=True):
            wrong = f"type({a}) is not {name(type(arg))}"
            if isinstance(trait, Constant):
                value = name(trait.value)
                wrong = f"{a} is not {value} and not {name(same)}({a}, {value})"
            elif isinstance(trait, Kind):
                wrong += f" or {a}._kind is not {name(trait)}"
                operands.append(f"{a}._view")
            elif type(arg) is int and trait in INTEGERS:
                wrong += " or not {} <= {a} <= {}".format(*LIMITS[trait], a=a)
                operands.append(a)
            elif type(arg) is float and trait in (F32, F64):
                operands.append(a)
            else:
                what = name(f"{self._kernel.name}: argument {a[1:]}")
                operands.append(f"{name(as_scalar)}({a}, {name(trait)}, {what})")
            source.line(f"if {wrong}: {general}")
        write_guards(source, version.guards, lambda _: general)
        source.line(f"if 0 in extent: {general}")
        grid = "extent"
        if self._block is None:
            operands.append("extent[-1]")
            outer = [f"extent[{axis}]" for axis in range(rank - 2, -1, -1)]
            grid = tuple_of([f"-(-extent[-1] // {kernel.block[0]})", *outer, 1, 1][:3])
        if kernel.has_record:
            faults = kernel.device._faults
            operands.append(f"{name(faults.own)}.view or {name(faults.view)}()")
        source.line(f"{name(kernel.program.launch)}({grid}, {tuple_of(operands)})")
        return source.function("extent, /, *args, **kwargs", "launch")
