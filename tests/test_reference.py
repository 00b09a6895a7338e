"""The API reference is made from docstrings, so public names must have one."""

import importlib
import inspect

import pytest

from docs.hooks.public_modules import public_modules

# Ray is optional, and changes the process that imports it.
MODULES = sorted(set(public_modules()) - {"runtime_core_remote.ray"})


def has_docstring(value):
    # A dataclass without a docstring is given its signature as one.
    return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")


def test_the_modules_of_the_core_the_libraries_and_the_plugins_are_found():
    assert {"runtime_core", "runtime_core.lang", "runtime_core_emu"} <= set(MODULES)


@pytest.mark.parametrize("name", MODULES)
def test_public_functions_and_classes_have_docstrings(name):
    module = importlib.import_module(name)
    values = [module, *(getattr(module, each) for each in module.__all__)]
    ours = [
        value
        for value in values
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
        if inspect.getmodule(value).__name__.startswith("runtime_core")
    ]
    assert [value.__name__ for value in ours if not has_docstring(value)] == []
