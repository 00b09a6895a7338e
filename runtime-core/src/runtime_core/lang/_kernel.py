"""Kernels written in Python, and the decorators that make them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast, overload

import numpy as np

from runtime_core import ir, lang
from runtime_core._cached import cached_property
from runtime_core._dtypes import BOOL, as_dtype
from runtime_core._errors import ArgumentError, CompileError
from runtime_core._guards import Guard
from runtime_core._runtime._arguments import Const, Constant, Parameter, default_float
from runtime_core._runtime._buffer import Kind
from runtime_core._runtime._commands import Compiled
from runtime_core._runtime._compile import compile_kernel
from runtime_core._runtime._foreign import IrKernel
from runtime_core._runtime._launch import Kernel, Request
from runtime_core.ir._uniformity import find_divergence
from runtime_core.lang._calls import is_dtype
from runtime_core.lang._context import Context
from runtime_core.lang._expressions import Function
from runtime_core.lang._source import Definition, execute
from runtime_core.lang._statements import Statements
from runtime_core.lang._values import ArrayView

_F = TypeVar("_F", bound=Callable[..., Any])

_EARLY_RETURN_HINT = """\
threads that return early never arrive. Keep them, and guard the work instead:
    if i >= n:                    active = i < n
        return                    if active:
    tile[t] = x[i]          ->        tile[t] = x[i]
    kl.barrier()                  kl.barrier()
    out[i] = tile[0]              if active:
                                      out[i] = tile[0]"""


class PythonKernel(Kernel):
    """What `@rc.kernel` returns."""

    def __init__(
        self, function: Callable[..., Any], checked: bool, fast_math: bool
    ) -> None:
        self._definition = Definition(function)
        super().__init__(self._definition.name)
        update_wrapper(self, function, updated=())
        self._checked, self._fast_math = checked, fast_math

    def __repr__(self) -> str:
        code = self._definition.code
        names = ", ".join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        place = f"{code.co_filename}:{code.co_firstlineno}"
        options = ", unchecked" * (not self._checked) + ", fast_math" * self._fast_math
        return f"<kernel {self.name}({names}) at {place}{options}>"

    @cached_property
    def _parameters(self) -> list[Parameter]:
        parameters = []
        for name in self._definition.signature.parameters:
            annotation = self._definition.annotation(name)
            if is_dtype(annotation) or annotation is bool:
                annotation = BOOL if annotation is bool else as_dtype(annotation)
            elif annotation is not Const and annotation is not float:
                annotation = None
            parameters.append(Parameter(name, annotation))
        return parameters

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Parameter], Sequence[Any]]:
        parameters = self._parameters
        if not kwargs and len(args) == self._definition.code.co_argcount == len(
            parameters
        ):
            return parameters, args
        try:
            bound = self._definition.signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(parameter.name for parameter in parameters)
            raise ArgumentError(
                f"{self.name} takes {len(parameters)} arguments ({names}), and was "
                f"given {len(args) + len(kwargs)}: {error}"
            ) from None
        bound.apply_defaults()
        return parameters, list(bound.arguments.values())

    def _compile(self, request: Request) -> tuple[Compiled, Sequence[Guard]]:
        try:
            kernel, guards = self._translate(request)
            return compile_kernel(kernel, request.device, request.over_rank), guards
        except RecursionError:
            raise CompileError(
                f"kernel {self.name!r} nests too deeply",
                at=self._definition.locate(self._definition.tree),
                hint="split long expressions and `elif` chains, or raise "
                "sys.setrecursionlimit",
            ) from None

    def _translate(self, request: Request) -> tuple[ir.Kernel, list[Guard]]:
        b = ir.Builder(
            self.name, request.block, checked=self._checked, fast_math=self._fast_math
        )
        b.location = self._definition.locate(self._definition.tree)
        context = Context(
            b,
            request.device.capabilities,
            default_float(request.traits),
            is_over=bool(request.over_rank),
        )
        arguments: dict[str, Any] = {}
        for (name, _), trait in zip(self._parameters, request.traits, strict=True):
            if isinstance(trait, Kind):
                arguments[name] = ArrayView(b.buffer(name, trait.dtype, trait.rank))
            elif isinstance(trait, Constant):
                arguments[name] = context.adopt(trait.value, name)
            else:
                arguments[name] = b.scalar(name, trait)
        Statements(context, self._definition, arguments).function()
        kernel = b.finish(verified=False)
        if divergence := find_divergence(kernel):
            follows_return = divergence.control.location in context.returns
            raise divergence.error(_EARLY_RETURN_HINT if follows_return else None)
        ir.verify(kernel)
        return kernel, list(context.guards.values())


@overload
def kernel(
    fn: Callable[..., Any] | ir.Kernel, /, *, checked: bool = ..., fast_math: bool = ...
) -> Kernel: ...
@overload
def kernel(
    *, checked: bool = ..., fast_math: bool = ...
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(fn: Any = None, /, *, checked: bool = True, fast_math: bool = False) -> Any:
    """Make a kernel from a Python function, or from IR, which has its own options.

    Args:
        checked: Whether a bad index or a false assertion raises `KernelFault`.
        fast_math: Whether float operations may be fused, reordered and approximated.
    """
    if fn is None:
        return partial(kernel, checked=checked, fast_math=fast_math)
    if isinstance(fn, ir.Kernel):
        if not checked or fast_math:
            raise ArgumentError(
                "IR has its own options", hint="give them to ir.Builder"
            )
        return IrKernel(fn)
    return PythonKernel(fn, bool(checked), bool(fast_math))


def function(fn: _F, /) -> _F:
    """Make a helper that kernels can call. It may take arrays and return tuples."""
    return cast("_F", Function(fn))


def kernel_from_source(
    text: str,
    name: str | None = None,
    *,
    constants: Mapping[str, Any] | None = None,
    checked: bool | None = None,
    fast_math: bool | None = None,
) -> Kernel:
    """Make a kernel from Python source, for generated code.

    The text is run as a module, so it must be trusted. It sees `rc`, `kl`, `np`, `math`
    and `constants`. The kernel is the function `name`; by default the last one that
    has `@rc.kernel`, else the last one. `checked` and `fast_math` override its options.
    """
    if not isinstance(text, str):
        raise ArgumentError(f"the source must be a str, not {type(text).__name__}")
    namespace = {
        "rc": sys.modules["runtime_core"],
        "kl": lang,
        "np": np,
        "math": math,
        **(constants or {}),
    }
    names = execute(text, namespace)
    marked = [n for n in names if isinstance(namespace.get(n), Kernel)]
    chosen = name or next(reversed(marked or names), None)
    if chosen not in names:
        raise CompileError(
            f"the source defines no function{f' {name!r}' if name else ''}",
            hint=f"it defines {', '.join(names)}" if names else "write one with `def`",
        )
    found, options = namespace[chosen], (True, False)
    if isinstance(found, PythonKernel):
        options = found._checked, found._fast_math
        found = found._definition.function
    return PythonKernel(
        found,
        options[0] if checked is None else checked,
        options[1] if fast_math is None else fast_math,
    )
