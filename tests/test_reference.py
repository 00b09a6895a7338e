"""The API page has every public name, no other, and their members and parameters."""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
_, *PARTS = re.split(
    r"^## `(.*)`$",
    (ROOT / "docs/reference/api.md").read_text(encoding="utf-8"),
    flags=re.M,
)
SECTIONS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
# It gathers the files of one backend, for that backend alone.
INTERNAL = {"runtime_core_hcq.cpu.codegen", "runtime_core_hcq", "runtime_core_kit"}


def find_exports():
    """Each public module's `__all__`, read without importing its dependencies."""
    for source in [ROOT / "runtime-core/src", *ROOT.glob("[lp]*/*/src")]:
        for path in source.rglob("*.py"):
            parts = path.relative_to(source).with_suffix("").parts
            module = ".".join(parts).removesuffix(".__init__")
            module = {"runtime_core_lang": "runtime_core.lang"}.get(module, module)
            text = path.read_text(encoding="utf-8")
            found = re.search(r"^__all__ = (\[.*?\])", text, re.M | re.S)
            if found and "._" not in module and module not in INTERNAL:
                yield module, ast.literal_eval(found[1])


EXPORTS = dict(find_exports())


def entries(module):
    """Each name in a first column, with its parameters if given, and its row."""
    for row in re.findall(r"^\| `.*", SECTIONS[module], re.M):
        for name, parameters in re.findall(r"`(\w+)(\(.*?\))?`", row.split("|")[1]):
            yield name, parameters, row


def test_there_is_a_section_for_each_public_module():
    assert sorted(SECTIONS) == sorted(EXPORTS)


@pytest.mark.parametrize("module", sorted(EXPORTS))
def test_a_section_lists_exactly_its_modules_names(module):
    assert sorted(name for name, _, _ in entries(module)) == sorted(EXPORTS[module])


@pytest.mark.parametrize("module", SECTIONS)
def test_the_parameters_and_their_defaults_are_the_true_ones(module):
    for name, parameters, _ in entries(module):
        if parameters:
            true = inspect.signature(getattr(importlib.import_module(module), name))
            scope = {"np": importlib.import_module("numpy")}
            given = inspect.signature(eval(f"lambda {parameters[1:-1]}: 0", scope))
            assert list(given.parameters) == list(true.parameters), name
            for key, parameter in given.parameters.items():
                default = true.parameters[key].default
                # A decorator's first parameter may be left out, to give the options.
                assert parameter.default == default or (
                    default is None and key == next(iter(true.parameters))
                ), f"{name}: {key}"


def is_exported(kind):
    return any(
        getattr(sys.modules.get(module), kind.__name__, None) is kind
        and kind.__name__ in names
        for module, names in EXPORTS.items()
    )


def members_of(kind):
    """Its methods, fields and attributes, but for those of its public bases."""
    members, inherited = set(), set()
    for each in kind.__mro__:
        if each.__module__.startswith("runtime_core"):
            found = inherited if each is not kind and is_exported(each) else members
            found.update(vars(each), inspect.get_annotations(each))
            init = vars(each).get("__init__")
            if inspect.isfunction(init) and not dataclasses.is_dataclass(each):
                source = inspect.getsource(init)
                found.update(re.findall(r"self\.(\w+)(?=[,:].* = | = )", source))
    return {name for name in members - inherited if not name.startswith("_")}


# Ray is optional, and changes the process that imports it.
@pytest.mark.parametrize(
    "module", sorted(SECTIONS.keys() - {"runtime_core_remote.ray"})
)
def test_a_class_has_its_members_listed(module):
    for name, _, row in entries(module):
        kind = getattr(importlib.import_module(module), name)
        if isinstance(kind, type):
            listed = re.findall(r"\w+", " ".join(re.findall("`(.*?)`", row)))
            assert members_of(kind) - set(listed) == set(), name
