"""Keeping `torch.compile` out of the runtime's code, without importing torch.

Torch's tracer, Dynamo, would rewrite every Python function that a compiled model calls.
`torch.compiler.disable` prevents that with a wrapper, which would double the cost of a
launch. So this module sets the same marks on the functions themselves.
"""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

from runtime_core._base._names import is_own

_DYNAMO = "torch._dynamo"


def hide(function: Any) -> None:
    """Make `torch.compile` run a function, and all that it calls, as plain Python."""
    if frames := sys.modules.get(f"{_DYNAMO}.eval_frame"):
        function._torchdynamo_disable = True
        with suppress(AttributeError):  # these names are torch's private ones
            skip = frames.FrameAction.SKIP
            strategy = frames.FrameExecStrategy(skip, skip)
            frames.set_code_exec_strategy(function.__code__, strategy)


def hide_package(package: ModuleType) -> None:
    """Hide all functions of a package, now or once torch's tracer is imported."""
    if _DYNAMO not in sys.modules:
        sys.meta_path.insert(0, _AfterDynamo(package))
        return
    for name in package.__all__:
        getattr(package, name)  # import the lazy names, so that their functions exist
    for each in gc.get_objects():
        if type(each) is FunctionType and is_own(each.__globals__.get("__name__")):
            hide(each)


class _AfterDynamo:
    """An import hook that calls `hide_package` right after Dynamo is imported."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _DYNAMO else None
        if spec:
            loader: Any = spec.loader
            run = loader.exec_module

            def run_and_hide(module: ModuleType) -> None:
                run(module)
                hide_package(self._package)

            loader.exec_module = run_and_hide
        return spec
