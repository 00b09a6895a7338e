"""Ways in which Python reads a number from outside.

Each gives `read()` and `write(n)`. The number starts as 0, which some ways take as
"not set".
"""

import argparse
import array
import builtins
import collections
import contextlib
import contextvars
import copy
import functools
import json
import logging
import operator
import os
import sys
import threading
import types
import typing
import weakref

import numpy as np

import runtime_core as rc

READS = {}
NUMBER = BY_NAME = 0


def way(function):
    READS[function.__name__] = function


def setter(owner, name):
    return functools.partial(setattr, owner, name)


def setter_or_deleter(owner, name):
    def write(n):
        setattr(owner, name, n)
        if not n:
            delattr(owner, name)

    return write


class Box:
    def __init__(self, value=0):
        self.value = value


@way
def global_name():
    return lambda: NUMBER, lambda n: globals().update(NUMBER=n)


@way
def global_by_name():
    return lambda: globals()["BY_NAME"], lambda n: globals().update(BY_NAME=n)


@way
def closure():
    number = 0

    def write(n):
        nonlocal number
        number = n

    return lambda: number, write


@way
def closure_of_a_registered_function():
    read, write = READS["closure"]()
    generic = functools.singledispatch(lambda _: None)
    generic.register(int, lambda _: read())
    return lambda: generic(0), write


@way
def same_code_with_other_globals():
    def read():
        return NUMBER

    namespace = {"NUMBER": 0}
    twin = types.FunctionType(read.__code__, namespace)
    return lambda: read() + twin(), lambda n: namespace.update(NUMBER=n)


@way
def attribute():
    box = Box()
    return lambda: box.value, setter(box, "value")


@way
def slot():
    box = type("Slots", (), {"__slots__": ("value",)})()
    box.value = 0
    return lambda: box.value, setter(box, "value")


@way
def replaced_owner():
    outer = Box(Box())
    return lambda: outer.value.value, lambda n: setattr(outer, "value", Box(n))


@way
def replaced_owner_in_a_cycle():
    outer = Box()

    def write(n):
        outer.value = inner = Box(n)
        inner.itself = inner

    write(0)
    return lambda: outer.value.value, write


@way
def replaced_by_an_equal_owner():
    outer, text = Box(), type("Text", (str,), {})

    def write(n):
        outer.value = text("equal")
        outer.value.number = n

    write(0)
    return lambda: outer.value.number, write


@way
def replaced_dict():
    box = Box()
    return lambda: box.value, lambda n: setattr(box, "__dict__", {"value": n})


@way
def class_attribute():
    kind = type("Kind", (), {"value": 0})
    box = kind()
    return lambda: box.value, setter(kind, "value")


@way
def shadowed_class_attribute():
    kind = type("Kind", (), {"value": 0})
    box = kind()
    box.value = 9
    return lambda: type(box).value, setter(kind, "value")


@way
def overridden_class_attribute():
    class Parent:
        value = 0

    class Child(Parent):
        value = 9

        def inherited(self):
            return super().value

    return Child().inherited, setter(Parent, "value")


@way
def metaclass_attribute():
    meta = type("Meta", (type,), {"value": 0})
    kind = meta("Kind", (), {})
    return lambda: kind.value, setter(meta, "value")


@way
def attribute_of_an_array():
    array = np.zeros(1).view(type("Tagged", (np.ndarray,), {}))
    array.value = 0
    return lambda: array.value, setter(array, "value")


@way
def attribute_of_a_jitted_function():
    function = rc.jit(lambda: None)
    function.value = 0
    return lambda: function.value, setter(function, "value")


@way
def item_as_an_attribute():
    members = {"__getattr__": dict.__getitem__, "__setattr__": dict.__setitem__}
    options = type("Options", (dict,), members)(value=0)
    return lambda: options.value, setter(options, "value")


@way
def attribute_kept_in_a_dict():
    class Module:
        def __init__(self):
            vars(self)["parameters"] = {"value": 0}

        def __getattr__(self, name):
            return self.parameters[name]

        def __setattr__(self, name, value):
            self.parameters[name] = value

    module = Module()
    return lambda: module.value, setter(module, "value")


@way
def replaced_class():
    kinds = [type("Kind", (), {"get": lambda _, n=n: n}) for n in range(4)]
    box = kinds[0]()
    return lambda: box.get(), lambda n: setattr(box, "__class__", kinds[n])


@way
def replaced_method():
    kind = type("Kind", (), {"get": lambda _: 0})
    box = kind()
    return lambda: box.get(), lambda n: setattr(kind, "get", lambda _: n)


@way
def replaced_operator():
    kind = type("Kind", (), {"__neg__": lambda _: 0})
    box = kind()
    return lambda: -box, lambda n: setattr(kind, "__neg__", lambda _: n)


@way
def replaced_constructor():
    kind = type("Kind", (Box,), {})

    def write(n):
        kind.__init__ = lambda self: Box.__init__(self, n)

    return lambda: kind().value, write


@way
def property_of_a_listed_owner():
    box = type("Kind", (Box,), {"shown": property(lambda self: self.value)})()
    boxes = collections.deque([{"key": box}])
    return lambda: boxes[0]["key"].shown, setter(box, "value")


@way
def owner_that_is_a_key():
    box = Box()
    table = {box: None}
    return lambda: sum(key.value for key in table), setter(box, "value")


@way
def owner_behind_a_proxy():
    box = Box()
    proxy = weakref.proxy(box)
    return lambda: proxy.value, setter(box, "value")


@way
def owner_in_a_weak_dict():
    box = Box()
    table = weakref.WeakValueDictionary(key=box)
    return lambda: table["key"].value, setter(box, "value")


@way
def owner_from_a_cached_function():
    get = functools.cache(lambda: Box())
    return lambda: get().value, lambda n: setattr(get(), "value", n)


@way
def owner_from_a_bounded_cache():
    get = functools.lru_cache(4)(lambda key: Box())
    return lambda: get(1).value, setter(get(1), "value")


@way
def thread_local():
    own = threading.local()
    return lambda: getattr(own, "value", 0), setter(own, "value")


@way
def thread_local_with_a_default():
    own = type("Own", (threading.local, Box), {"__init__": Box.__init__})()
    return lambda: own.value, setter(own, "value")


@way
def context_variable():
    variable = contextvars.ContextVar("number")
    return lambda: variable.get(0), variable.set


@way
def attribute_getter():
    box, get = Box(Box()), operator.attrgetter("value.value")
    return lambda: get(box), setter(box.value, "value")


@way
def class_pattern():
    box = Box()

    def read():
        match box:
            case Box(value=n):
                return n

    return read, setter(box, "value")


@way
def format_field():
    box = Box()
    return lambda: int("{0.value}".format(box)), setter(box, "value")  # noqa: UP030, UP032


@way
def caught_absence():
    box = Box()

    def read():
        try:
            return box.extra
        except Exception:
            return 0

    return read, setter_or_deleter(box, "extra")


@way
def suppressed_absence():
    box = Box()

    def inner():
        return box.extra

    def read():
        with contextlib.suppress(AttributeError):
            return inner()
        return 0

    return read, setter_or_deleter(box, "extra")


@way
def fallback_for_absence():
    box = type("Kind", (), {"__getattr__": lambda self, name: 0})()
    return lambda: box.extra, setter_or_deleter(box, "extra")


@way
def probed_absence_on_the_class():
    kind = type("Kind", (), {})
    box = kind()
    return lambda: getattr(box, "extra", 0), setter_or_deleter(kind, "extra")


@way
def all_attributes():
    box = Box()
    return lambda: sum(vars(box).values()), setter_or_deleter(box, "extra")


@way
def module_attribute():
    module = types.ModuleType("settings")
    module.value = 0
    return lambda: module.value, setter(module, "value")


@way
def module_imported_again():
    name = f"{__name__}_settings"
    names = {}
    exec(f"def read():\n    import {name}\n    return {name}.value", names)

    def write(n):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].value = n

    # The old modules stay alive, as they do when anything else has imported them.
    old = []
    write(0)
    return names["read"], lambda n: (old.append(sys.modules[name]), write(n))


@way
def replaced_code():
    def helper():
        return 0

    return helper, lambda n: setattr(helper, "__code__", eval(f"lambda: {n}").__code__)


@way
def replaced_default():
    def helper(n=0):
        return n

    return helper, lambda n: setattr(helper, "__defaults__", (n,))


@way
def replaced_keyword_default():
    def helper(*, n=0):
        return n

    return helper, lambda n: setattr(helper, "__kwdefaults__", {"n": n})


@way
def cleared_cache():
    source = Box()
    get = functools.cache(lambda: source.value)
    get()
    return lambda: get(), lambda n: (
        setattr(source, "value", n),
        get.cache_clear(),
        get(),
    )


@way
def added_builtin():
    name = f"{__name__}_number"
    setattr(builtins, name, 0)
    return eval(f"lambda: {name}"), setter(builtins, name)


@way
def repr_of_a_namespace():
    options = types.SimpleNamespace(value=0)
    return lambda: int(repr(options)[-2]), setter(options, "value")


@way
def parsed_arguments():
    options = argparse.Namespace(value=0)
    return lambda: max(vars(options).values()), setter(options, "value")


@way
def deep_copy():
    outer = Box(Box())
    return lambda: copy.deepcopy(outer).value.value, setter(outer.value, "value")


@way
def mutable_default():
    def read(table=[0]):  # noqa: B006
        return table[0]

    return read, functools.partial(operator.setitem, read.__defaults__[0], 0)


@way
def owner_from_a_generator():
    boxes = [Box([0])]

    def each():
        yield from boxes

    return lambda: next(each()).value[0], item_setter(boxes[0].value, 0)


@way
def table_from_a_getter():
    box = type("Kind", (Box,), {"table": property(lambda self: self.value)})({"k": 0})
    return lambda: box.table["k"], item_setter(box.value, "k")


@way
def table_in_a_new_object():
    table = [0]
    return lambda: Box(table).value[0], item_setter(table, 0)


@way
def table_late_in_a_long_loop():
    early, late = [0], [0]
    boxes = [Box(early)] * 300 + [Box(late)]

    def read():
        total = 0
        for box in boxes:
            total += box.value[0]
        return total

    return read, item_setter(late, 0)


@way
def unpacked_in_a_loop():
    rows = {"k": [1, 0]}

    def read():
        for _, (_, (first, second)) in enumerate(rows.items()):
            return first * second

    return read, item_setter(rows["k"], 1)


@way
def attributes_in_a_comprehension():
    boxes = [Box(), Box()]
    return lambda: max([box.value for box in boxes]), setter(boxes[1], "value")


@way
def variable_used_on_the_line_that_sets_it():
    names = {"boxes": [Box()]}
    exec("def read(): box = boxes[0]; return box.value", names)
    return names["read"], setter(names["boxes"][0], "value")


@way
def item_of_a_display():
    first, second = {"k": 0}, {"k": 0}
    return lambda: [first, second][1]["k"], item_setter(second, "k")


@way
def shape_that_numpy_reads():
    box = Box()
    box.ndim = 0
    return lambda: np.ndim(box), setter(box, "ndim")


@way
def attribute_of_a_base():
    parent = type("Parent", (), {"value": 0})
    child = type("Child", (parent,), {"value": 9})
    return lambda: child.__bases__[0].value, setter(parent, "value")


@way
def protocol():
    @typing.runtime_checkable
    class HasExtra(typing.Protocol):
        extra: int

    box = Box()
    return lambda: int(isinstance(box, HasExtra)), setter_or_deleter(box, "extra")


@way
def mask_of_an_array():
    array = np.ma.array([1, 1], mask=[False, False])

    def write(n):
        array.mask[:] = n & 1, n & 2

    return lambda: int(array.count()), write


@way
def default_of_a_named_tuple():
    table = [0]
    kind = collections.namedtuple("Kind", "table", defaults=[table])
    return lambda: kind().table[0], item_setter(table, 0)


@way
def level_of_a_logger():
    logger = logging.getLogger(__name__)
    logger.setLevel(1)
    return lambda: int(logger.isEnabledFor(2)), lambda n: logger.setLevel(n + 1)


@way
def environment_variable():
    name = f"{__name__}_NUMBER"
    os.environ[name] = "0"
    return lambda: int(os.environ[name]), lambda n: os.environ.update({name: str(n)})


@way
def optional_environment_variable():
    name = f"{__name__}_OPTION"

    def write(n):
        os.environ.update({name: str(n)}) if n else os.environ.pop(name, None)

    write(0)
    return lambda: int(os.getenv(name, "0")), write


def item_setter(container, key):
    return functools.partial(operator.setitem, container, key)


def reads_of(make, key, **reads):
    """Ways to read the item `key` of a container, whose other items are 0."""

    def add(name, read):
        def function():
            container = make()
            return lambda: int(read(container)), item_setter(container, key)

        READS[name] = function

    for name, read in reads.items():
        add(name, read)


reads_of(
    lambda: {"a": 0, "k": 0},
    "k",
    dict_item=lambda d: d["k"],
    dict_get=lambda d: d.get("k", 9),
    dict_computed_key=lambda d: d[max("ak")],
    dict_values=lambda d: sum(d.values()),
    dict_keywords=lambda d: (lambda a, k: k)(**d),
    dict_merged=lambda d: {"b": 1, **d}["k"],
    dict_as_json=lambda d: json.loads(json.dumps(d))["k"],
    dict_through_a_proxy=lambda d: types.MappingProxyType(d)["k"],
)
reads_of(
    lambda: [0, 0, 0],
    2,
    list_item=lambda s: s[2],
    list_from_the_back=lambda s: s[-1],
    list_slice=lambda s: s[1:][1],
    list_unpacked=lambda s: (lambda a, b, c: c)(*s),
    list_comprehension=lambda s: max([n for n in s]),  # noqa: C416
    list_zipped=lambda s: sum(a * b for a, b in zip(s, (1, 1, 1), strict=True)),
    list_in_a_tuple=lambda s: max(max((s,))),
    list_as_text=lambda s: f"{s}"[-2],
    list_as_an_array=lambda s: np.array(s).max(),
)
reads_of(
    lambda: np.zeros((2, 2), np.int32),
    (1, 0),
    array_element=lambda a: a[1, 0],
    array_row=lambda a: a[1][0],
    array_view=lambda a: a.T[0, 1],
    array_sum=lambda a: (a * 1).sum(),
)
reads_of(lambda: np.zeros(1, [("k", "i4")]), "k", record=lambda a: a[0]["k"])
reads_of(lambda: np.array([0], object), 0, array_of_objects=lambda a: a[0])
reads_of(lambda: array.array("i", [0]), 0, typed_array=lambda a: a[0])
reads_of(lambda: bytearray(1), 0, byte_array=lambda a: a[0])
reads_of(lambda: collections.deque([0, 0]), 1, deque_item=lambda q: q[-1])
reads_of(lambda: collections.defaultdict(int, k=0), "k", defaultdict=lambda d: d["k"])
reads_of(collections.Counter, "k", counter=lambda d: d["k"])
reads_of(lambda: collections.UserDict(k=0), "k", user_dict=lambda d: d["k"])
reads_of(lambda: collections.ChainMap({}, {"k": 0}), "k", chain_map=lambda d: d["k"])
reads_of(lambda: type("Stack", (list,), {})([0]), 0, list_subclass=lambda s: s[0])


def resized(make, read):
    def function():
        container = make()
        fill = getattr(container, "extend", None) or container.update
        return lambda: read(container), lambda n: (container.clear(), fill(range(n)))

    return function


READS["length_of_a_list"] = resized(list, len)
READS["truth_of_a_deque"] = resized(collections.deque, lambda q: 1 if q else 0)
READS["member_of_a_set"] = resized(set, lambda s: (0 in s) + (1 in s))


@way
def nested_containers():
    tree = {"layers": [{"sizes": (np.zeros(1, int),)}]}
    leaf = tree["layers"][0]["sizes"][0]
    return lambda: int(tree["layers"][0]["sizes"][0][0]), item_setter(leaf, 0)


@way
def order_of_a_dict():
    stages = collections.OrderedDict.fromkeys(range(4))
    return lambda: next(iter(stages)), lambda n: stages.move_to_end(n, last=False)
