"""`rc.jit`: the cache of captures behind a function."""

from __future__ import annotations

import inspect
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from numbers import Real
from typing import Any, cast, overload

from runtime_core._errors import ArgumentError, CaptureError
from runtime_core._generate import Source, tuple_of
from runtime_core._jit._capture import Capture, Miss, Stats
from runtime_core._jit._contents import Contents
from runtime_core._jit._explain import explain
from runtime_core._jit._graph import Graph as Graph
from runtime_core._jit._recorder import Recording
from runtime_core._jit._signature import Bounds, Signature, difference, limit
from runtime_core._jit._verify import Line, compare, transcribe
from runtime_core._jit._watch import no_collection
from runtime_core._runtime._recording import refuse_while_recording, thread
from runtime_core._symbolic import Var, caller

_MAX_CAPTURES = 64
# Captures for the same arguments differ by guards, and may hold buffers long replaced.
_MAX_CAPTURES_BY_GUARD = 4
_MISSES_BEFORE_WARNING = 8

# Every call looks for the variable, and `os.environ` takes a microsecond to find that
# it is not set. The dict behind it does not.
_MODE_KEY: Any = "RUNTIME_CORE_JIT"
_variables: Any = os.environ
if hasattr(_variables, "_data"):
    _MODE_KEY, _variables = _variables.encodekey(_MODE_KEY), _variables._data


def _mode() -> str:
    mode = os.environ.get("RUNTIME_CORE_JIT", "").strip().lower() or "on"
    if mode not in ("on", "off", "verify"):
        raise ArgumentError(
            f"RUNTIME_CORE_JIT is {mode!r}", hint="set it to on, off or verify"
        )
    return mode


def _make_binder(signature: inspect.Signature, name: str) -> Callable[..., Any]:
    """A function with the same parameters that returns their values as a tuple."""
    source = Source()
    source.line(f"return {tuple_of(signature.parameters)}")
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None)
        for p in signature.parameters.values()
    ]
    binder: Any = source.function(str(inspect.Signature(parameters))[1:-1])
    optional = [p for p in signature.parameters.values() if p.default is not p.empty]
    binder.__defaults__ = tuple(p.default for p in optional if p.kind != p.KEYWORD_ONLY)
    binder.__kwdefaults__ = {
        p.name: p.default for p in optional if p.kind == p.KEYWORD_ONLY
    }
    binder.__qualname__ = name
    return binder  # type: ignore[no-any-return]


class Jitted:
    """A function that records its commands once, and then replays them.

    Attributes:
        stats: `captures` and `replays` so far. The call that records also replays.
    """

    def __init__(
        self, function: Callable[..., Any], static: Iterable[str], bounds: Bounds | None
    ) -> None:
        try:
            self._signature = inspect.signature(function, follow_wrapped=False)
            declared = inspect.signature(function)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"rc.jit needs a Python function, not {function!r}"
            ) from None
        if any(p.kind == p.VAR_POSITIONAL for p in self._signature.parameters.values()):
            self._signature = declared  # a decorator that passes its arguments on
        update_wrapper(self, function, updated=())
        self._function = function
        self._name: str = getattr(function, "__qualname__", type(function).__name__)
        self._static = (static,) if isinstance(static, str) else tuple(static)
        self._bounds = dict(bounds or {})
        self._check_options()
        self._bind = _make_binder(self._signature, self._name)
        self._self_name: str | None = None
        # Most recently used first. It is replaced, never changed, so needs no lock.
        self._captures: tuple[Capture, ...] = ()
        self._verified: dict[Capture, list[Line]] = {}
        self._misses = 0
        self._warned = False
        self._last_death: str | None = None
        self.stats = Stats()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            values = self._bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(str(error)) from None
        if thread.recorder:
            return self._inline(values)
        if _MODE_KEY in _variables and _mode() != "on":
            return self._miss(values)
        captures = self._captures
        for capture in captures:
            result = capture.entry(values)
            if type(result) is not Miss:
                if capture is not captures[0]:
                    self._put_first(capture)
                self._misses = 0
                return result
        return self._miss(values)

    def capture(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Record a call without running it."""
        refuse_while_recording("capture()", "call the function, which is then inlined")
        with no_collection(), self._recorded(self._values(args, kwargs)) as recording:
            capture = Capture(recording, self.stats, None)
            text = explain(self._name, recording, capture.plan, capture.stages)
            contents = Contents.of(recording)
        self.stats.captures += 1
        return Graph(self, capture, text, contents)

    def __set_name__(self, owner: type, name: str) -> None:
        self._self_name = next(iter(self._signature.parameters), None)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {self._name}>"

    def _check_options(self) -> None:
        names = self._signature.parameters
        roots = [re.split(r"[.\[]", str(path))[0] for path in self._bounds]
        for name in (*self._static, *roots):
            if name not in names:
                raise ArgumentError(
                    f"`static` or `bounds` names {name!r}, which is not a parameter "
                    f"of {self._name}",
                    hint=f"its parameters are: {', '.join(names) or 'none'}",
                )
        for path, pair in self._bounds.items():
            is_pair = isinstance(pair, tuple | list) and len(pair) == 2
            if not (
                is_pair
                and all(isinstance(n, Real) for n in pair)
                and pair[0] <= pair[1]
            ):
                raise ArgumentError(
                    f"the bounds of {path} are {pair!r}", hint="give (lowest, highest)"
                )
            low, high = (int(n) if n % 1 == 0 else float(n) for n in pair)
            self._bounds[path] = low, high

    def _values(self, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return self._bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(str(error)) from None

    def _call(self, values: Iterable[Any]) -> Any:
        bound = inspect.BoundArguments(self._signature, self._by_name(values))
        return self._function(*bound.args, **bound.kwargs)

    def _by_name(self, values: Iterable[Any]) -> Any:
        return dict(zip(self._signature.parameters, values, strict=True))

    def _inline(self, values: Iterable[Any]) -> Any:
        arguments = self._by_name(values)
        for name, (low, high) in self._bounds.items():
            if isinstance(arguments.get(name), Var | Real):
                arguments[name] = limit(arguments[name], name, low, high)
        return self._call(arguments.values())

    @contextmanager
    def _recorded(self, values: Iterable[Any], run: bool = True) -> Iterator[Recording]:
        describe = partial(
            Signature,
            self._by_name(values),
            self._static,
            self._self_name,
            self._bounds,
        )
        recording = Recording(self._name)
        try:
            recording.run(
                self._function, describe, self._call if run else lambda _: None
            )
            yield recording
        finally:
            recording.close()

    def _miss(self, values: tuple[Any, ...]) -> Any:
        mode = _mode()
        if mode == "off":
            return self._call(values)
        with self._recorded(values) as recording:
            lines = transcribe(recording) if mode == "verify" else None
            known = next((c for c in list(self._verified) if not c.match(values)), None)
            if known and lines:
                compare(self._name, self._verified[known], lines)
                capture, single_use = known, None
            else:
                single_use = recording.single_use
                on_death = None if single_use else partial(_forget, weakref.ref(self))
                with no_collection():
                    capture = Capture(recording, self.stats, on_death)
            # The capture may hold these only weakly, and must match this once.
            keep = recording.guards  # noqa: F841
        if capture is known:
            self._misses = 0
        else:
            self.stats.captures += 1
            self._count_miss(capture, values, single_use)
        result = capture.entry(values)
        if type(result) is Miss:
            raise CaptureError(
                f"{result.guard or 'an argument'} changed while {self._name} was being "
                "recorded, or changes whenever it is read",
                hint="pass it in as an argument",
            )
        if capture is not known and not single_use:
            self._remember(capture, values, lines)
        return result

    def _remember(
        self, capture: Capture, values: Any, lines: list[Line] | None
    ) -> None:
        cached = list(self._verified) if lines else self._captures
        twins = [c for c in cached if (miss := c.match(values)) is None or miss.guard]
        stale = twins[_MAX_CAPTURES_BY_GUARD - 1 :]
        kept = [other for other in cached if other not in stale][: _MAX_CAPTURES - 1]
        if lines:
            self._verified = {capture: lines} | {c: self._verified[c] for c in kept}
        else:
            self._captures = (capture, *kept)

    def _put_first(self, capture: Capture) -> None:
        self._captures = (capture, *(c for c in self._captures if c is not capture))

    def _count_miss(self, new: Capture, values: Any, reason: str | None) -> None:
        self._misses += 1
        death, self._last_death = self._last_death, None
        if self._misses < _MISSES_BEFORE_WARNING or self._warned:
            return
        cached = [*self._captures, *self._verified]
        guards = [
            miss.guard for c in cached if (miss := c.match(values)) and miss.guard
        ]
        if reason is None and guards:
            reason = f"{guards[0]} was rebound"
        elif reason is None and death:
            reason = f"{death} is a new object"
        elif reason is None and cached:
            reason = difference(cached[0].arguments, new.arguments)
        self._warned = True
        file, line, _ = caller()
        warnings.warn_explicit(
            f"{self._name} has been captured {self._misses} times in a row, "
            f"last because {reason or 'its first replay raised'}. Recording is slow: "
            "pass what varies as a number or a buffer",
            RuntimeWarning,
            file,
            line,
        )


def _forget(reference: Callable[[], Jitted | None], dead: object) -> None:
    """Drop the captures that needed an object which has died."""
    if jitted := reference():
        for capture in (*jitted._captures, *jitted._verified):
            jitted._last_death = capture.needs(dead) or jitted._last_death
        jitted._captures = tuple(c for c in jitted._captures if not c.needs(dead))
        jitted._verified = {
            c: v for c, v in jitted._verified.items() if not c.needs(dead)
        }


class _Method(partial[Any]):
    """A jitted function, bound to an instance."""

    def _jitted(self) -> Jitted:
        return cast("Jitted", self.func)

    @property
    def __self__(self) -> object:
        return self.args[0]

    @property
    def __name__(self) -> str:
        return self._jitted()._name.rpartition(".")[2]

    @property
    def stats(self) -> Stats:
        """The counts of all instances together."""
        return self._jitted().stats

    def capture(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Record a call without running it. The graph keeps the instance."""
        graph = self._jitted().capture(*self.args, *args, **kwargs)
        graph._leading = self.args
        return graph

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Method)
            and self.func is other.func
            and self.__self__ is other.__self__
        )

    def __hash__(self) -> int:
        return hash((self.func, id(self.__self__)))

    def __repr__(self) -> str:
        return f"<jitted {self._jitted()._name} of {self.__self__!r}>"


@overload
def jit(
    fn: Callable[..., Any], *, static: Iterable[str] = (), bounds: Bounds | None = None
) -> Jitted: ...
@overload
def jit(
    *, static: Iterable[str] = (), bounds: Bounds | None = None
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    fn: Any = None, *, static: Iterable[str] = (), bounds: Bounds | None = None
) -> Any:
    """Record a function's commands at its first call, and replay them from then on.

    Buffers and numbers are parameters of the replay. `docs/jit.md` has the rules.

    Args:
        static: Parameters whose values select the capture instead.
        bounds: Inclusive limits for numbers, by name. A size that depends on a number
            needs them.
    """
    if fn is None:
        return partial(jit, static=static, bounds=bounds)
    return Jitted(fn, static, bounds)
