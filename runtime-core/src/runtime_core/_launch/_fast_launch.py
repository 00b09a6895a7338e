"""The fast path of a launch: what the general one did once, as one flat function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runtime_core._api._buffer import Buffer, Kind, RecordedBuffer
from runtime_core._base._generate import Source, tuple_of
from runtime_core._base._guard import Guard, same, write_guards
from runtime_core._commands._commands import CompiledKernel, Launch
from runtime_core._commands._hook import divert_launch
from runtime_core._commands._recording import thread
from runtime_core._device._faults import write_use
from runtime_core._launch._over import write_cover
from runtime_core._launch._parameters import Constant, Trait, as_scalar
from runtime_core._symbolic import Var
from runtime_core.dtypes import F32, F64, INTEGERS, LIMITS

_PARAMETERS = "extent, /, *args, **kwargs"


def generate_launch(
    kernel: CompiledKernel,
    guards: Sequence[Guard],
    arguments: Sequence[tuple[str, Trait, Any]],
    otherwise: Callable[..., None],
) -> Callable[..., None]:
    """A function of the extent and the arguments, for launches like a valid one.

    It records if this thread is now recording, and else runs the kernel.

    Args:
        arguments: Those of the valid launch, each with its label and its trait.
        otherwise: Gets `(extent, args, kwargs)` of any call that is not alike.
    """
    source, records = Source(), thread.recorder is not None
    name, variables = source.name, [f"a{i}" for i in range(len(arguments))]
    leave = f"return {name(otherwise)}(extent, args, kwargs)"
    faults, known = kernel.device._faults, f"{name(thread)}.issuers"
    if records:
        source.line(f"if (recorder := {name(thread)}.recorder) is None: {leave}")
    else:
        with source.block(f"if (issuer := {known}.get({name(faults)})) is None:"):
            source.line(
                f"if {name(thread)}.recorder is not None: {leave}",
                f"issuer = {known}[{name(faults)}] = {name(faults.own)}.issuer",
            )
    source.line(
        f"if kwargs or len(args) != {len(arguments)}: {leave}",
        f"{tuple_of(variables)} = args",
    )
    operands: list[str] = []
    buffers: dict[int, str] = {}
    for a, (label, trait, arg) in zip(variables, arguments, strict=True):
        wrong = f"type({a}) is not {name(type(arg))}"
        if isinstance(trait, Constant):
            value = name(trait.value)
            wrong = f"{a} is not {value} and not {name(same)}({a}, {value})"
        elif isinstance(trait, Kind):
            wrong = f"type({a}) is not {name(Buffer)}"
            if records:
                wrong += (
                    f" and (type({a}) is not {name(RecordedBuffer)}"
                    f" or {a}._recorder is not recorder)"
                )
            wrong += f" or {a}._kind is not {name(trait)}"
            buffers[len(operands)] = a
            operands.append(a if records else f"{a}._view")
        elif type(arg) is int and trait in INTEGERS:
            wrong += " or not {} <= {a} <= {}".format(*LIMITS[trait], a=a)
            operands.append(a)
        elif type(arg) is float and trait in (F32, F64):
            operands.append(a)
        else:
            if isinstance(arg, Var):
                wrong += f" or {a}._type is not {name(arg._type)}"
            operands.append(f"{name(as_scalar)}({a}, {name(trait)}, {name(label)})")
        source.line(f"if {wrong}: {leave}")
    write_guards(source, guards, lambda _: leave)
    grid = "extent"
    if kernel.over_rank:
        grid, added = write_cover(source, kernel)
        operands += added
    if records:
        command = f"{name(Launch)}({name(kernel)}, {grid}, {tuple_of(operands)})"
        if guards:
            source.line(f"recorder.add_guards({name(guards)})")
        source.line(f"recorder.add({command})")
        return source.function(_PARAMETERS, "record")
    source.line(f"if 0 in extent: {leave}", "burst = issuer.burst")
    reads, writes = kernel.access
    for i, a in buffers.items():
        write_use(source, "issuer", f"{a}._storage", i in reads, i in writes)
    if kernel.has_record:
        operands.append("issuer.view or issuer.open_record()")
    launch = name(kernel.launch)
    source.line(f"{launch}({grid}, {tuple_of(operands)})")
    function = source.function(_PARAMETERS, "launch")
    divert_launch(function, launch, kernel)
    return function
