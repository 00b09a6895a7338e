"""Guards on what a function reads by a computed name, or through Python's objects."""

import abc
import dataclasses
import enum
import functools
import importlib
import sys
import types
import typing
import weakref

import numpy as np
import pytest

import runtime_core as rc

KIND = "wide"
NAMES = {"first": "scale_wide"}
scale_wide = unrelated = None
# These stay alive, as a capture would end with a function that it had called.
RETURNS = {3: lambda *_: 3, 5: lambda *_: 5}


class Box:
    value = 1

    def get(self):
        return self.value


def assert_follows(function, change):
    """`function` is cached, and gives the eager result after `change(value)`."""
    step = rc.jit(function)
    for captures, value in enumerate((3, 5), start=1):
        change(value)
        assert step() == step() == function() == value
        assert step.stats.captures == captures


def look_up(owner, name):
    return getattr(owner, name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: types.ModuleType("kernels"),
        lambda: type("Kernels", (), {}),
    ],
    ids=["module", "class"],
)
@pytest.mark.parametrize(
    "read",
    [
        lambda owner: getattr(owner, f"scale_{KIND}"),
        lambda owner: getattr(owner, "SCALE_WIDE".lower()),
        lambda owner: getattr(owner, NAMES["first"]),
        lambda owner: look_up(owner, "scale_wide"),
    ],
    ids=["joined", "lowered", "from a dict", "by a helper"],
)
def test_a_function_that_is_found_by_a_computed_name_is_guarded(make, read):
    owner = make()
    assert_follows(
        lambda: read(owner)(), lambda v: setattr(owner, "scale_wide", RETURNS[v])
    )


def test_a_method_that_is_found_by_a_computed_name_is_guarded():
    kind = type("Layer", (), {})
    layer = kind()
    assert_follows(
        lambda: getattr(layer, f"scale_{KIND}")(),
        lambda v: setattr(kind, "scale_wide", RETURNS[v]),
    )


@pytest.mark.parametrize(
    "owner", [types.ModuleType("settings"), type("Config", (), {})]
)
def test_settings_that_are_listed_are_guarded(owner):
    assert_follows(
        lambda: sum(value for name, value in vars(owner).items() if name.isupper()),
        functools.partial(setattr, owner, "DEPTH"),
    )


@pytest.mark.parametrize(
    "read",
    [
        lambda: globals()[f"scale_{KIND}"],
        lambda: globals()[NAMES["first"]],
    ],
)
def test_a_computed_global_is_guarded_and_no_other(monkeypatch, read):
    assert_follows(
        read, functools.partial(monkeypatch.setitem, globals(), "scale_wide")
    )
    step = rc.jit(read)
    for value in range(3):
        monkeypatch.setitem(globals(), "unrelated", value)
        step()
    assert step.stats.captures == 1


@pytest.mark.parametrize(
    "text",
    [
        "sys.modules[__name__].DEPTH",
        "sys.modules['wide_settings'].DEPTH",
        "importlib.import_module(f'{KIND}_settings').DEPTH",
        "__import__('wide_settings').DEPTH",
    ],
)
def test_a_module_that_is_found_by_its_name_is_guarded(monkeypatch, text):
    module = types.ModuleType("wide_settings")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    vars(module).update(sys=sys, importlib=importlib, KIND=KIND)
    read = eval(f"lambda: {text}", vars(module))
    assert_follows(read, functools.partial(setattr, module, "DEPTH"))


@dataclasses.dataclass(slots=True)
class Slotted:
    depth: int = 0


def matched(options):
    match options:
        case Slotted(found):
            return found


@pytest.mark.parametrize("read", [lambda o: dataclasses.astuple(o)[0], matched])
def test_slots_that_no_code_names_are_guarded(read):
    options = Slotted()
    assert_follows(lambda: read(options), functools.partial(setattr, options, "depth"))


def dispatched(box):
    function = functools.singledispatch(lambda x: None)
    function.register(int, lambda x, box=box: box)
    return function


@pytest.mark.parametrize(
    ("wrap", "read"),
    [
        (lambda box: {"k": box}.get, lambda get: get("k").value),
        (lambda box: {"k": box}.values(), lambda view: next(iter(view)).value),
        (lambda box: {"k": box}.items(), lambda view: dict(view)["k"].value),
        (lambda box: np.array([[box]]), lambda array: array[0, 0].value),
        (lambda box: rc.PerDevice([box]), lambda each: each.values[0].value),
        (lambda box: enum.Enum("E", {"A": box}), lambda e: next(iter(e)).value.get()),
        (lambda box: weakref.WeakMethod(box.get), lambda method: method()()),
        (dispatched, lambda function: function(0).value),
    ],
    ids=["get", "values", "items", "array", "PerDevice", "enum", "weak", "dispatch"],
)
def test_an_object_inside_one_of_pythons_is_guarded(wrap, read):
    box = Box()
    wrapped = wrap(box)
    assert_follows(lambda: read(wrapped), functools.partial(setattr, box, "value"))


def test_the_class_behind_a_generic_alias_is_guarded():
    class Stack(typing.Generic[typing.AnyStr]):
        pass

    alias = Stack[str]
    assert_follows(lambda: alias().depth, functools.partial(setattr, Stack, "depth"))


@pytest.mark.parametrize("make", [Box, Slotted])
@pytest.mark.parametrize("maxsize", [None, 4])
def test_an_object_among_several_cached_results_is_guarded(make, maxsize):
    load = functools.lru_cache(maxsize)(lambda: ({"model": make()}, "name"))
    change = functools.partial(setattr, load()[0]["model"], "depth")
    assert_follows(lambda: load()[0]["model"].depth, change)


@pytest.mark.parametrize(
    "read",
    [
        lambda box: getattr(box, "value", None),
        lambda box: hasattr(box.value, "real") and box.value,
    ],
)
def test_a_name_that_is_spelt_out_guards_no_other(read):
    box, step = Box(), rc.jit(read)
    for box.count in range(3):
        assert step(box) == 1
    assert step.stats.captures == 1


def pick(*args):
    return args[-1]


@pytest.mark.parametrize(
    "read",
    [
        lambda box, name: getattr(pick("x", box), name.lower()),
        lambda box, name: getattr(box, "value" if box is None else name.lower()),
        lambda box, name: getattr(box, "".join(name).lower(), None),
        lambda box, name: hasattr(box, "get") and getattr(box, name.lower()),
    ],
)
def test_a_computed_name_is_not_mistaken_for_a_constant_beside_it(read):
    box = Box()
    assert_follows(lambda: read(box, "DEPTH"), functools.partial(setattr, box, "depth"))


def test_a_computed_name_does_not_guard_a_whole_library():
    library = types.ModuleType("library")
    library.__getattr__ = RETURNS[3]
    library.scale_wide, library.DEFAULT = RETURNS[3], "other"
    step = rc.jit(lambda: getattr(library, f"scale_{KIND}")())
    for library.other in RETURNS.values():
        step()
    assert step.stats.captures == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: dataclasses.make_dataclass("Settings", []),
        lambda: types.new_class("Settings"),
        lambda: type("Settings", (abc.ABC,), {}),
    ],
    ids=["make_dataclass", "new_class", "abstract"],
)
def test_a_class_that_the_standard_library_makes_is_the_users(make):
    kind, other = make(), make()()
    assert_follows(lambda: kind.value, functools.partial(setattr, kind, "value"))
    assert_follows(
        lambda: other.value, functools.partial(setattr, type(other), "value")
    )
