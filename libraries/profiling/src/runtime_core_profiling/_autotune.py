"""`rc.autotune`: the fastest block and constants for a kernel, found by trying."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, TypeAlias, overload

from runtime_core import ir
from runtime_core._api._buffer import Buffer, Kind
from runtime_core._api._device import Device
from runtime_core._api._sharded import by_device
from runtime_core._base._caller import caller
from runtime_core._base._errors import ArgumentError, CaptureError, CompileError, Error
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._commands._commands import CompiledKernel
from runtime_core._commands._recording import outside_recording, thread
from runtime_core._device._shapes import as_lengths, as_shape
from runtime_core._launch._kernel import Kernel, Request, spread_of
from runtime_core._launch._parameters import Const, Constant, Trait, find_traits
from runtime_core._symbolic import Var, bounds
from runtime_core.backend import DiskCache
from runtime_core_profiling._time_kernel import check_budget, time_kernel

Choice: TypeAlias = SimpleNamespace


class _Call(NamedTuple):
    """A launch that lacks only a choice. `over` is the shape, if it has no grid."""

    grid: Any
    over: tuple[Any, ...] | None
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Tuned:
    """A kernel that is launched as `tuned[grid](…)` or `tuned.over(shape)(…)`.

    The first launch with a device, argument types and sizes times each candidate, and
    leaves the buffers as one launch of the fastest does. `rc.autotune` makes it.

    Attributes:
        choices: What has been chosen so far, by a description of the launches.
    """

    def __init__(
        self, kernel: Kernel, candidates: Sequence[Choice], budget_s: float
    ) -> None:
        self._kernel, self._candidates, self._budget_s = kernel, candidates, budget_s
        self._has_blocks = hasattr(candidates[0], "block")
        self._constants = [_constants_of(choice) for choice in candidates]
        # A candidate's number, by the arguments' traits and then by their sizes.
        self._chosen: dict[object, dict[tuple[float, ...], int]] = {}
        self.choices: dict[str, Choice] = {}

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """`grid` is a kernel's, or a function from a candidate to one."""
        if not self._has_blocks:
            raise ArgumentError(
                f"{self._kernel.name} has no blocks to choose from",
                hint="give rc.autotune blocks=[…], even only one, or use over(shape)",
            )
        return partial(self._launch, grid, None)

    def over(self, shape: Any) -> Callable[..., None]:
        """Launch one thread for each element of `shape`. Only constants are tuned."""
        if self._has_blocks:
            raise ArgumentError(
                f"over() leaves the block to the device, and {self._kernel.name} has "
                "blocks to choose from",
                hint=f"write {self._kernel.name}[lambda c: rc.cdiv(n, c.block)](…)",
            )
        return partial(self._launch, None, as_shape(shape) or (1,))

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        name = self._kernel.name
        raise ArgumentError(
            f"the kernel {name} cannot be called without a number of threads",
            hint=f"write {name}[grid](…) or {name}.over(shape)(…)",
        )

    def __repr__(self) -> str:
        return f"Tuned({self._kernel.name!r}, {len(self._candidates)} candidates)"

    def _launch(self, grid: Any, over: Any, /, *args: Any, **kwargs: Any) -> None:
        name = self._kernel.name
        if given := kwargs.keys() & self._constants[0]:
            raise ArgumentError(
                f"{name}: {given.pop()!r} is tuned, and cannot be given",
                hint="leave it out, or launch the kernel that rc.autotune was given",
            )
        for own in list(by_device(name, args, kwargs)) or [([*args], kwargs)]:
            call = _Call(grid, over, *own)
            self._bound(self._choose(call), call)()

    def _bound(self, number: int, call: _Call) -> Callable[[], None]:
        choice, kernel = self._candidates[number], self._kernel
        if call.over:
            launch = kernel.over(call.over)
        else:
            launch = kernel[_grid(call, choice), choice.block]
        return partial(launch, *call.args, **call.kwargs, **self._constants[number])

    def _traits(self, number: int, call: _Call) -> tuple[tuple[Trait, ...], list[Any]]:
        """With a candidate's constants; and the arguments, in the kernel's order."""
        kernel, constants = self._kernel, self._constants[number]
        parameters, values = kernel._bind(call.args, {**call.kwargs, **constants})
        for name, annotation, _ in parameters:
            if name in constants and annotation is not Const:
                raise ArgumentError(
                    f"{kernel.name}: {name!r} is tuned, and is no kl.const",
                    hint=f"annotate it, as in `{name}: kl.const`",
                )
        return find_traits(kernel.name, parameters, values), list(values)

    def _choose(self, call: _Call) -> int:
        traits, values = self._traits(0, call)
        extent = call.over or as_lengths(_grid(call, self._candidates[0]), "the grid")
        lengths = [n for v in values if isinstance(v, Buffer) for n in v.shape]
        lengths += extent
        sizes = tuple(map(_size_class, lengths))
        known = self._chosen.setdefault((traits, len(extent)), {})
        if sizes in known:
            return known[sizes]
        if thread.recorder:
            # A symbolic length stands for any, so the largest that was tuned will do.
            fixed = [i for i, n in enumerate(lengths) if not isinstance(n, Var)]
            if alike := [s for s in [*known] if all(s[i] == sizes[i] for i in fixed)]:
                return known[max(alike, key=math.prod)]
        number = known.setdefault(sizes, self._recall(call, sizes))
        choice = self._candidates[number]
        description = f"{_describe(call, choice)} on {self._device(traits).name}"
        self.choices[description] = Choice(**vars(choice))
        return number

    def _recall(self, call: _Call, sizes: tuple[float, ...]) -> int:
        """The choice of any process, or else that of a search."""
        search = partial(self._search, call, thread.recorder is not None)
        with outside_recording():
            _, compiled = next(self._compiled(call))
            if compiled.source is None:
                return search()
            traits = self._traits(0, call)[0]
            key = [
                ir.digest(compiled.source),
                compiled.device.capabilities.description,
                call.over is None,
                sizes,
                [_spell(t.value) for t in traits if isinstance(t, Constant)],
                [_spell(tuple(vars(choice).items())) for choice in self._candidates],
            ]
            return int(_choices().get(repr(key), lambda: b"%d" % search()))

    def _search(self, call: _Call, is_recording: bool) -> int:
        numbers = [number for number, _ in self._compiled(call)]
        if len(numbers) == 1:
            return numbers[0]
        if is_recording:
            raise CaptureError(
                f"{self._kernel.name} has not been tuned for these arguments, and a "
                "recording has no data to time it on",
                at=caller(),
                hint="first launch it outside rc.jit, or run the step once as "
                "`step.__wrapped__(…)`",
            )
        return min(numbers, key=partial(self._time, call))

    def _time(self, call: _Call, number: int) -> float:
        try:
            return time_kernel(self._bound(number, call), budget_s=self._budget_s)
        except Error as error:
            choice = vars(self._candidates[number])
            error.add_note(f"while tuning {self._kernel.name} with {choice}")
            raise

    def _compiled(self, call: _Call) -> Iterator[tuple[int, CompiledKernel]]:
        """The candidates that the device can run. Raises if there is none."""
        errors: list[Error] = []
        for number, choice in enumerate(self._candidates):
            traits = self._traits(number, call)[0]
            device = self._device(traits)
            limits = device.capabilities
            given = getattr(choice, "block", limits.preferred_block_size)
            block: Any = (*as_lengths(given, "the block"), 1, 1)[:3]
            over_rank, most = len(call.over or ()) or None, limits.max_block_size
            try:
                if math.prod(block) > most:
                    raise CompileError(f"{device.name} allows {most} threads a group")
                extent = call.over or as_lengths(_grid(call, choice), "the grid")
                request = Request(device, traits, block, over_rank, spread_of(extent))
                yield number, keeping_subnormals(self._kernel._compile)(request)[0]
            except CompileError as error:
                errors.append(error)
        if len(errors) == len(self._candidates):
            errors[0].message = (
                f"no candidate of {self._kernel.name} compiles; with "
                f"{vars(self._candidates[0])}: {errors[0].message}"
            )
            raise errors[0].with_traceback(None)

    def _device(self, traits: Sequence[Trait]) -> Device:
        devices = (trait.device for trait in traits if isinstance(trait, Kind))
        return next(devices, None) or self._kernel._default_device()


@cache
def _choices() -> DiskCache:
    return DiskCache("autotune 1")


def _constants_of(choice: Choice) -> dict[str, Any]:
    return {name: value for name, value in vars(choice).items() if name != "block"}


def _grid(call: _Call, choice: Choice) -> Any:
    return call.grid(choice) if callable(call.grid) else call.grid


def _size_class(length: Any) -> float:
    """The next power of two, so that a growing size is not tuned at every step."""
    most = bounds(length)[1]
    return most if most == math.inf else 1 << max(int(most) - 1, 0).bit_length()


def _spell(value: Any) -> str:
    """The same in every process, which a function's `repr` is not."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_spell, value))})"
    return getattr(value, "__qualname__", None) or repr(value)


def _describe(call: _Call, choice: Choice) -> str:
    parts = (
        f"{v.dtype}{list(v.shape)}" if isinstance(v, Buffer) else _spell(v)
        for v in (*call.args, *call.kwargs.values())
    )
    extent = f"over({call.over})" if call.over else f"[{_grid(call, choice)}]"
    return f"{extent}({', '.join(parts)})"


def _as_values(values: Any, what: str) -> list[Any]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    if not (found := list(values) if is_several else []):
        raise ArgumentError(
            f"{what} must be a list of the values to try, not {values!r}"
        )
    # A choice is remembered by its position, and a set's order may differ next time.
    return sorted(found, key=_spell) if isinstance(values, set | frozenset) else found


@overload
def autotune(
    kernel: Kernel,
    /,
    *,
    blocks: Iterable[Any] | None = ...,
    constants: Mapping[str, Iterable[Any]] | None = ...,
    where: Callable[[Any], object] | None = ...,
    budget_s: float = ...,
) -> Tuned: ...
@overload
def autotune(
    *,
    blocks: Iterable[Any] | None = ...,
    constants: Mapping[str, Iterable[Any]] | None = ...,
    where: Callable[[Any], object] | None = ...,
    budget_s: float = ...,
) -> Callable[[Kernel], Tuned]: ...
def autotune(
    kernel: Any = None,
    /,
    *,
    blocks: Iterable[Any] | None = None,
    constants: Mapping[str, Iterable[Any]] | None = None,
    where: Callable[[Any], object] | None = None,
    budget_s: float = 0.05,
) -> Any:
    """Let a kernel's launches use the fastest of some blocks and `kl.const` values.

    Each combination is a candidate, with the attribute `block` and one for each
    constant. All must compute the same. Those that do not compile are left out.

    Args:
        constants: The values to try, by the parameter's name.
        where: Keeps only the candidates for which it is true.
        budget_s: About how long each candidate is timed.
    """
    options = {"blocks": blocks, "constants": constants, "where": where}
    if kernel is None:
        return partial(autotune, **options, budget_s=budget_s)
    if not isinstance(kernel, Kernel):
        raise ArgumentError(
            f"rc.autotune needs a kernel, not {kernel!r}",
            hint="put @rc.kernel below @rc.autotune(…)",
        )
    check_budget(budget_s)
    if not isinstance(constants, Mapping | None) or "block" in (constants or {}):
        raise ArgumentError(
            "`constants` maps the names of parameters, none of them 'block', to lists"
        )
    axes = {n: _as_values(v, f"constants[{n!r}]") for n, v in (constants or {}).items()}
    if blocks is not None:
        axes = {"block": _as_values(blocks, "`blocks`"), **axes}
        for block in axes["block"]:
            kernel[1, block]  # refuses what is no block
    if not axes:
        raise ArgumentError("there is nothing to tune", hint="give blocks or constants")
    combinations = itertools.product(*axes.values())
    every = [Choice(**dict(zip(axes, each, strict=True))) for each in combinations]
    if not (candidates := list(filter(where or bool, every))):
        raise ArgumentError("`where` is false for every candidate")
    return Tuned(kernel, candidates, budget_s)
