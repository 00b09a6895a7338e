"""Launching kernels: validation and specialisation."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from runtime_core import ir
from runtime_core._api._buffer import Buffer, Kind
from runtime_core._api._sharded import by_device
from runtime_core._base._caller import caller
from runtime_core._base._errors import ArgumentError, CompileError, Error
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._base._guard import Guard
from runtime_core._base._names import importable_name
from runtime_core._commands._commands import CompiledKernel, Launch, submit
from runtime_core._commands._recording import outside_recording, thread
from runtime_core._device._shapes import Shape, as_lengths, as_shape
from runtime_core._launch._fast_launch import generate_launch
from runtime_core._launch._over import MAX_LENGTH, cover
from runtime_core._launch._parameters import (
    Constant,
    Parameter,
    Trait,
    as_scalar,
    find_traits,
)
from runtime_core._symbolic import Var, require
from runtime_core.dtypes import I32, LIMITS

if TYPE_CHECKING:
    from runtime_core._api._device import Device

_MAX_THREADS = LIMITS[I32][1]
_MAX_GROUPS = 2**60
# Versions of one specialisation, for constants that go back and forth.
_MAX_VERSIONS = 8
_HOW_TO_LAUNCH = "write {0}[groups, threads](…) or {0}.over(shape)(…)"


class Request(NamedTuple):
    """What to specialise a kernel on.

    Attributes:
        over_rank: The number of axes given to `over`; None for an explicit block.
        spread: How many dimensions of the grid, or axes of the shape, may exceed 1.
    """

    device: Device
    traits: tuple[Trait, ...]
    block: ir.Dim3
    over_rank: int | None
    spread: int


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
        if type(block) is int is type(grid) and grid > 0 < block:
            site = self._sites.get(~block if grid > 1 else block)
            if site and grid * block <= _MAX_THREADS:
                # A bound method is the cheapest partial application that Python has.
                return MethodType(site.entry, (grid, 1, 1))
        dims = _as_block(block)
        given = as_lengths(grid, "the grid")
        grid = _as_grid(given, dims)
        return MethodType(self._site(dims, given).entry, grid)

    def over(self, shape: Any) -> Callable[..., None]:
        """Launch one thread for each element of `shape`, the last axis fastest."""
        if type(shape) is int:
            shape = (shape,)
        if size := _plain_size(shape):
            site = self._sites.get("over" * len(shape) if size > 1 else shape)
            return MethodType((site or self._site(None, shape)).entry, shape)
        shape = _as_covered(shape)
        return MethodType(self._site(None, shape).entry, shape)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ArgumentError(
            f"the kernel {self.name} cannot be called without a number of threads",
            hint=_HOW_TO_LAUNCH.format(self.name),
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        if name := importable_name(self):
            return name
        raise ArgumentError(
            f"the kernel {self.name} cannot be pickled: no module has it by name",
            hint="define it with @rc.kernel at the top level of a module",
        )

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __repr__(self) -> str:
        return f"Kernel({self.name!r})"

    @abstractmethod
    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Parameter], Sequence[Any]]:
        """The parameters, and the argument for each. Raises `ArgumentError`."""

    @abstractmethod
    def _compile(self, request: Request) -> tuple[CompiledKernel, Sequence[Guard]]:
        """One specialisation, and the guards of the constants that it has read."""

    def _prepare(self, extent: Any, block: Any, args: Sequence[Any]) -> list[Launch]:
        """The commands of `self[extent, block](*args)`, valid but not yet submitted.

        With a block of None, they are those of `self.over(extent)(*args)`.
        """
        dims = None if block is None else _as_block(block)
        given = as_lengths(extent, "the grid") if dims else _as_covered(extent)
        extent = _as_grid(given, dims) if dims else given
        site = self._site(dims, given)
        parts = [own for own, _ in by_device(self.name, args, {})]
        return [site.prepare(extent, own, {})[0] for own in parts or [[*args]]]

    def _site(self, block: ir.Dim3 | None, extent: Shape) -> _Site:
        """The usual keys are those that `__getitem__` and `over` can make quickly."""
        spread = spread_of(extent)
        key: object = "over" * spread or extent
        if block:
            is_row = block[1:] == (1, 1) and spread < 2
            key = (~block[0] if spread else block[0]) if is_row else (block, spread)
        if key not in self._sites:
            over_rank = None if block else len(extent)
            self._sites.setdefault(key, _Site(self, block, over_rank, spread))
        return self._sites[key]

    def _default_device(self) -> Device:
        """Where a launch with no buffers runs."""
        from runtime_core._api._discovery import find_device

        return find_device()


def spread_of(extent: Shape) -> int:
    """How many lengths of a grid or a shape may exceed 1, in launches like this one.

    A kernel that is told of a single group or thread needs fewer atomics.
    """
    return 0 if all(type(n) is int and n == 1 for n in extent) else len(extent)


def _plain_size(shape: Any) -> int:
    """The size of a usual shape, which `_as_covered` would leave alone; else 0."""
    if type(shape) is not tuple or not 1 <= len(shape) <= 3:
        return 0
    size = 1
    for length in shape:
        if type(length) is not int or length < 1:
            return 0
        size *= length
    return size if size <= MAX_LENGTH else 0


def _as_covered(value: Any) -> Shape:
    shape = as_shape(value) or (1,)
    if len(shape) > 3:
        raise ArgumentError(
            f"over() takes up to 3 axes, not the shape {shape}",
            hint="merge some axes with reshape",
        )
    for length in shape:
        require(length, MAX_LENGTH, _too_many_threads, shape)
    require(math.prod(shape), _MAX_GROUPS, _too_many_threads, shape)
    return shape


def _as_dim3(value: Any, what: str) -> Shape:
    lengths = as_lengths(value, f"the {what}")
    if not 1 <= len(lengths) <= 3:
        raise ArgumentError(f"the {what} has 1 to 3 dimensions, not {value!r}")
    return (*lengths, 1, 1)[:3]


def _as_block(value: Any) -> ir.Dim3:
    x, y, z = block = _as_dim3(value, "block")
    for length in block:
        if isinstance(length, Var):
            length._refuse("a block size")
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


class _FastPath(NamedTuple):
    """A generated function, and what it tells `_Site._otherwise` that it is."""

    token: object
    function: Callable[..., None]


class _Version(NamedTuple):
    kernel: CompiledKernel
    guards: Sequence[Guard]
    fast_paths: dict[object, _FastPath]


def _usage(args: Sequence[Any]) -> object:
    """What tells most calls that need different fast paths apart."""
    classes = [arg._kind if isinstance(arg, Buffer) else type(arg) for arg in args]
    return thread.recorder is None, *classes


class _Site:
    """The launches of one kernel with one block or through `over`, and with one spread.

    Attributes:
        entry: Takes the extent (the grid, or the shape) and the arguments. It is the
            fast path of the latest call, which leaves all others to `_otherwise`.
    """

    def __init__(
        self, kernel: Kernel, block: ir.Dim3 | None, over_rank: int | None, spread: int
    ) -> None:
        self._kernel, self._block = kernel, block
        self._over_rank, self._spread = over_rank, spread
        self._versions: dict[tuple[Trait, ...], list[_Version]] = {}
        self._by_usage: dict[object, _FastPath] = {}
        self._latest: _FastPath | None = None
        self._has_warned = False
        self.entry: Callable[..., None] = self._first

    def _first(self, extent: Shape, /, *args: Any, **kwargs: Any) -> None:
        try:
            self._otherwise(None, extent, args, kwargs)
        except CompileError as error:
            raise error.with_traceback(None) from error.__cause__

    def _otherwise(
        self, tried: object, extent: Shape, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        """Take a call that does not fit the fast path whose token is `tried`."""
        # A launcher that is kept goes on calling the entry of its own time.
        path = self._latest
        if path and path.token is tried:
            path = self._by_usage.get(_usage(args))
            if path and path.token is not tried:
                self._latest, self.entry = path, path.function
            else:
                path = None
        try:
            (path.function if path else self.launch)(extent, *args, **kwargs)
        except CompileError as error:
            raise error.with_traceback(None) from error.__cause__

    def launch(self, extent: Shape, /, *args: Any, **kwargs: Any) -> None:
        """The general path."""
        if launches := list(by_device(self._kernel.name, args, kwargs)):
            for own_args, own_kwargs in launches:
                self.launch(extent, *own_args, **own_kwargs)
            return
        command, version, arguments = self.prepare(extent, args, kwargs)
        submit(command)
        if not kwargs and len(args) == len(arguments):
            usage = _usage(args)
            if usage not in version.fast_paths:
                token = object()
                otherwise = partial(self._otherwise, token)
                function = generate_launch(
                    version.kernel, version.guards, arguments, otherwise
                )
                version.fast_paths[usage] = _FastPath(token, function)
            path = self._by_usage[usage] = version.fast_paths[usage]
            self._latest, self.entry = path, path.function

    def prepare(
        self, extent: Shape, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Launch, _Version, list[tuple[str, Trait, Any]]]:
        """A valid command, its version, and each argument's label, trait and value."""
        name, recorder = self._kernel.name, thread.recorder
        parameters, values = self._kernel._bind(args, kwargs)
        traits = find_traits(name, parameters, values)
        try:
            version = self._version(traits, parameters)
        except CompileError as error:
            raise error.with_traceback(None) from error.__cause__
        labels = [f"{name}: {parameter.name!r}" for parameter in parameters]
        arguments = list(zip(labels, traits, values, strict=True))
        operands = [
            value if isinstance(trait, Kind) else as_scalar(value, trait, label)
            for label, trait, value in arguments
            if not isinstance(trait, Constant)
        ]
        grid = extent
        if self._block is None:
            grid, added = cover(version.kernel, extent)
            operands += added
        if recorder:
            recorder.add_guards(version.guards)
        else:
            grid = tuple(map(int, grid))  # a symbolic length that has escaped raises
        return Launch(version.kernel, grid, tuple(operands)), version, arguments

    def _version(
        self, traits: tuple[Trait, ...], parameters: Sequence[Parameter]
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
            request = Request(device, traits, block, self._over_rank, self._spread)
            compile_ = keeping_subnormals(self._kernel._compile)
            version = _Version(*compile_(request), fast_paths={})
        older = self._versions.get(traits, [])
        if len(older) == _MAX_VERSIONS and not self._has_warned:
            self._has_warned = True
            self._warn(older[0])
        self._versions[traits] = [version, *older[: _MAX_VERSIONS - 1]]
        return version

    def _warn(self, stale: _Version) -> None:
        changes = (guard.change for guard in stale.guards if not guard.holds())
        file, line, _ = caller()
        warnings.warn_explicit(
            f"the kernel {self._kernel.name} keeps being compiled again, last because "
            f"{next(changes, 'a constant has changed')}. Pass what varies as an "
            "argument",
            RuntimeWarning,
            file,
            line,
        )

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
