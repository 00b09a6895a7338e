"""Ways in which Python reads a number from outside.

Each gives `read()` and `write(n)`. The number starts as 0, which some ways take as
"not set".
"""

import collections
import contextlib
import contextvars
import functools
import operator
import sys
import threading
import types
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
