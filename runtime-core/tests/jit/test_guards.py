"""Guards: what a function reads from outside is checked before every replay."""

import bdb
import collections
import contextlib
import dataclasses
import functools
import gc
import sys
import textwrap
import types

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

SCALE = 2
HELD = None


@rc.kernel
def increment(x):
    x[kl.global_id(0)] += 1


@rc.function
def read_scale_in_helper():
    return SCALE


@rc.kernel
def store_scale(out):
    out[0] = SCALE


@rc.kernel
def store_scale_through_helper(out):
    out[0] = read_scale_in_helper()


def read_scale():
    return SCALE


def items(buffer):
    return buffer.numpy().tolist()


@pytest.fixture
def rebind(monkeypatch):
    return functools.partial(monkeypatch.setitem, globals())


def assert_follows(function, change, *args):
    """`function` is cached, and gives the eager result after `change(value)`."""
    step = rc.jit(function)
    for captures, value in enumerate((3, 5), start=1):
        change(value)
        assert step(*args) == step(*args) == function(*args) == value
        assert step.stats.captures == captures


@pytest.mark.parametrize(
    "function",
    [
        lambda: SCALE,
        lambda: read_scale(),
        lambda: max([SCALE for _ in range(2)]),
        lambda: (lambda: SCALE)(),
        lambda: max(map(lambda _: read_scale(), [0])),  # noqa: C417
        lambda: rc.jit(read_scale)(),
        functools.partial(lambda a: SCALE * a, 1),
    ],
    ids=["itself", "helper", "comprehension", "lambda", "callback", "jit", "partial"],
)
def test_rebinding_a_global_recaptures(rebind, function):
    assert_follows(function, lambda value: rebind("SCALE", value))


def test_rebinding_a_helper_recaptures(rebind):
    assert_follows(lambda: read_scale(), lambda v: rebind("read_scale", lambda: v))


def test_shadowing_a_builtin_recaptures(rebind):
    step = rc.jit(lambda: abs(-1))
    step()
    rebind("abs", lambda n: n)
    assert step() == -1


def test_deleting_a_global_raises_as_in_eager(monkeypatch):
    step = rc.jit(read_scale)
    step()
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(NameError):
        step()


def test_an_equal_value_does_not_recapture_but_another_type_does(rebind):
    step = rc.jit(lambda: repr(SCALE))
    for value in (10**20, int("1" + "0" * 20), 1e20, 0.0, -0.0):
        rebind("SCALE", value)
        assert step() == repr(value)
    assert step.stats.captures == 4


def test_what_the_function_does_not_read_is_not_guarded(rebind):
    holder = types.SimpleNamespace(used=1, unused=1)
    step = rc.jit(lambda: holder.used)
    step()
    holder.unused = 2
    rebind("SCALE", 7)
    step()
    assert step.stats.captures == 1


@pytest.mark.parametrize("through_helper", [False, True])
def test_rebinding_a_closure_variable_recaptures(through_helper):
    scale = 0

    def change(value):
        nonlocal scale
        scale = value

    def helper():
        return (lambda: scale)()

    assert_follows((lambda: helper()) if through_helper else helper, change)


class Base:
    def method(self):
        return self.value


class Holder(Base):
    def method(self):
        return super().method()

    @property
    def computed(self):
        return self.value

    def __call__(self):
        return self.value

    def __mul__(self, other):
        return self.value * other

    @contextlib.contextmanager
    def opened(self):
        yield self.value

    @rc.jit
    def jitted(self):
        return self.value


def in_context(holder):
    with holder.opened() as value:
        return value


@pytest.mark.parametrize(
    "read",
    [
        lambda h: h.value,
        lambda h: h.method(),
        lambda h: h.computed,
        lambda h: h(),
        lambda h: h * 1,
        lambda h: h.jitted(),
        lambda h: getattr(h, "val" + "ue".lower()),
        lambda h: vars(h)["value"],
        in_context,
    ],
    ids=["plain", "super", "property", "call", "mul", "jit", "getattr", "vars", "with"],
)
@pytest.mark.parametrize("is_argument", [False, True])
def test_rebinding_an_attribute_recaptures(read, is_argument):
    holder = Holder()
    change = functools.partial(setattr, holder, "value")
    if is_argument:
        assert_follows(read, change, holder)
    else:
        assert_follows(lambda: read(holder), change)


@pytest.mark.parametrize(
    ("wrap", "read"),
    [
        (lambda h: [h], lambda c: c[0].value),
        (lambda h: {"k": (h,)}, lambda c: c["k"][0].value),
        (lambda h: collections.UserDict(k=h), lambda c: c["k"].value),
        (lambda h: collections.ChainMap({"k": h}), lambda c: c["k"].value),
        (lambda h: types.SimpleNamespace(inner=h), lambda c: c.inner.value),
        (lambda h: h.method, lambda c: c()),
        (lambda h: h.jitted, lambda c: c()),
        (lambda h: functools.partial(Holder.method, h), lambda c: c()),
        (lambda h: lambda default=h: default.value, lambda c: c()),
    ],
)
def test_attributes_are_guarded_however_their_owner_is_reached(wrap, read):
    holder = Holder()
    wrapped = wrap(holder)
    assert_follows(lambda: read(wrapped), functools.partial(setattr, holder, "value"))


@pytest.mark.parametrize(
    "make",
    [
        type("Slots", (), {"__slots__": ("value",)}),
        lambda: type("Class", (), {}),
        lambda: types.ModuleType("settings"),
        lambda: lambda: None,
    ],
    ids=["slots", "class", "module", "function"],
)
@pytest.mark.parametrize("name", [None, "value"], ids=["plain", "by name"])
def test_any_kind_of_owner_is_guarded(make, name):
    owner = make()
    read = (lambda: getattr(owner, name)) if name else (lambda: owner.value)
    assert_follows(read, functools.partial(setattr, owner, "value"))


def test_fields_that_the_dataclasses_module_reads_are_guarded():
    options = dataclasses.make_dataclass("Options", ["value"])(0)
    change = functools.partial(setattr, options, "value")
    assert_follows(lambda: dataclasses.astuple(options)[0], change)


def test_a_class_attribute_and_its_shadow_are_guarded():
    class Options:
        value = 1

    options = Options()
    step = rc.jit(lambda: options.value)
    step()
    Options.value = 2
    assert step() == 2
    options.value = 3
    assert step() == 3


def test_replacing_a_method_recaptures():
    class Child(Base):
        value = 1

    child = Child()
    step = rc.jit(lambda: child.method())
    step()
    Child.method = lambda self: 2
    assert step() == 2
    child.method = lambda: 3
    assert step() == 3


def test_an_attribute_that_was_absent_is_guarded():
    holder = Holder()
    step = rc.jit(lambda: getattr(holder, "value", 0))
    step()
    holder.value = 1
    assert step() == 1


def test_guards_run_no_property(capsys):
    class Noisy:
        @property
        def value(self):
            print("read")

    step, noisy = rc.jit(lambda noisy: noisy.value), Noisy()
    step(noisy)
    step(noisy)
    assert capsys.readouterr().out == "read\n"


def test_a_module_that_the_function_imports_is_guarded(run_python, tmp_path):
    package = tmp_path / "application"
    package.mkdir()
    (package / "__init__.py").write_text("")
    (package / "settings.py").write_text("SCALE = 1")
    (package / "steps.py").write_text(
        textwrap.dedent("""
        def relative():
            from .settings import SCALE
            return SCALE
        """)
    )
    script = """
        import sys
        import runtime_core as rc
        from application.steps import relative

        def absolute():
            import application.settings
            return application.settings.SCALE * FACTOR

        steps, FACTOR = (rc.jit(relative), rc.jit(absolute)), 1
        for FACTOR in (1, 1, 10):
            print(*[step() for step in steps])
            sys.modules["application.settings"].SCALE += 1
    """
    assert run_python(script).stdout.split() == ["1", "1", "2", "2", "3", "30"]


def test_a_held_buffer_is_read_with_its_present_contents(dev):
    held = dev.zeros(1, np.int32)
    step = rc.jit(lambda: held.to(dev))
    step()
    held.fill(4)
    assert (items(step()), step.stats.captures) == ([4], 1)


def test_a_capture_keeps_its_held_buffers_alive(dev):
    source = {"k": dev.array([4, 4], np.int32)}
    step = rc.jit(lambda: source["k"].to(dev)).capture()
    source.clear()
    dev.zeros(2, np.int32)
    assert items(step()) == [4, 4]


def test_buffers_that_are_swapped_outside_take_two_captures(dev, rebind):
    pair = dev.zeros(1, np.int32), dev.zeros(1, np.int32)
    step = rc.jit(lambda: increment[1, 1](HELD))
    for i in range(5):
        rebind("HELD", pair[i % 2])
        step()
    assert ([items(b) for b in pair], step.stats.captures) == ([[3], [2]], 2)


@pytest.mark.parametrize("kernel", [store_scale, store_scale_through_helper])
def test_rebinding_a_kernels_global_recaptures(dev, rebind, kernel):
    out = dev.zeros(1, np.int32)
    step = rc.jit(lambda: kernel[1, 1](out))
    for value in (3, 5, 3):
        rebind("SCALE", value)
        step()
        assert items(out) == [value]


def test_a_function_that_counts_its_calls_gives_the_eager_result():
    count = 0

    @rc.jit
    def step():
        nonlocal count
        count += 1
        return count

    assert [step(), step(), step()] == [1, 2, 3]


def test_a_function_that_counts_in_a_cached_result_gives_the_eager_result():
    state = functools.cache(lambda: types.SimpleNamespace(count=0))

    @rc.jit
    def step():
        state().count += 1
        return state().count

    assert [step(), step(), step()] == [1, 2, 3]


def test_an_attribute_that_the_function_creates_is_set_in_every_call():
    holder = Holder()

    @rc.jit
    def step():
        holder.value = 1

    for _ in range(3):
        step()
        assert holder.value == 1
        holder.value = 0


def test_a_cached_property_settles_after_one_more_capture():
    class Lazy:
        @functools.cached_property
        def value(self):
            return 4

    step, lazy = rc.jit(lambda lazy: lazy.value), Lazy()
    assert ([step(lazy) for _ in range(4)], step.stats.captures) == ([4] * 4, 2)


@pytest.mark.parametrize("before", [{}, {"value": 1}], ids=["absent", "present"])
@pytest.mark.parametrize("make", [lambda x, n: x, lambda x, n: [x[0]], lambda x, n: n])
def test_rebinding_to_a_recorded_value_is_refused_and_undone(dev, before, make):
    holder = types.SimpleNamespace(**before)

    @rc.jit
    def step(x, n):
        holder.value = make(x, n)

    with pytest.raises(rc.CaptureError, match=r"rebinds holder\.value"):
        step(dev.zeros(1), 1)
    assert vars(holder) == before


def test_rebinding_a_global_to_a_temporary_is_refused_and_undone(dev):
    @rc.jit
    def step():
        global HELD
        HELD = dev.zeros(1)

    with pytest.raises(rc.CaptureError, match="rebinds HELD"):
        step()
    assert HELD is None


def test_an_attribute_set_by_a_computed_name_is_refused_and_undone(dev):
    holder = Holder()
    step = rc.jit(lambda name: setattr(holder, name.lower(), dev.zeros(1)))
    with pytest.raises(rc.CaptureError, match=r"rebinds holder\.value"):
        step("VALUE")
    assert vars(holder) == {}


def test_a_swallowed_capture_error_is_raised_unless_it_is_named(dev):
    def swallows(x):
        with contextlib.suppress(Exception):
            return x.numpy()

    def names(x):
        try:
            return x.numpy()
        except rc.CaptureError:
            return "recording"

    with pytest.raises(rc.CaptureError, match="reading a buffer"):
        rc.jit(swallows)(dev.zeros(1))
    assert rc.jit(names)(dev.zeros(1)) == "recording"


def test_a_host_call_that_rebinds_what_was_read_stops_the_step(dev):
    holder, out = types.SimpleNamespace(value=1), dev.zeros(1, np.int32)

    @rc.jit
    def step(value):
        rc.host_call(setattr, holder, "value", value)
        out.fill(holder.value)

    step(1)
    with pytest.raises(rc.CaptureError, match=r"holder\.value was rebound") as caught:
        step(2)
    assert caught.value.location.line == step.__wrapped__.__code__.co_firstlineno + 2


def test_a_host_call_that_ends_the_step_may_rebind(dev):
    holder, out = types.SimpleNamespace(value=1), dev.zeros(1, np.int32)

    @rc.jit
    def step(value):
        out.fill(holder.value)
        rc.host_call(setattr, holder, "value", value)

    assert [step(value) or items(out) for value in (2, 3, 4)] == [[1], [2], [3]]


def test_the_runtimes_own_code_leaves_no_guards(dev):
    out = dev.zeros(1, np.int32)
    text = rc.jit(lambda: increment[1, 1](out[:1])).capture().explain()
    assert "increment" in text
    assert "_tuple_new" not in text


def test_a_coverage_tool_sees_the_lines_of_code_with_handlers():
    events = []

    def trace(frame, event, arg):
        if frame.f_code is handles.__code__:
            events.append((event, frame.f_lineno - frame.f_code.co_firstlineno))
            return trace

    def handles():
        try:
            raise KeyError
        except KeyError:
            return 1

    seen = []
    for function in (handles, rc.jit(handles)):
        with tracing(trace):
            function()
        seen.append(events[:])
        events.clear()
    assert ("exception", 2) in seen[0]
    assert seen[1] == seen[0]


@contextlib.contextmanager
def tracing(function):
    before = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before)


def test_a_coverage_tool_still_sees_the_recorded_lines(rebind):
    lines = []

    def trace(frame, event, arg):
        if event == "call":
            sys.settrace(trace)  # as coverage.py's tracer does
        elif event == "line":
            lines.append(frame.f_lineno)
        return trace if frame.f_code is read_scale.__code__ else None

    step = rc.jit(lambda: read_scale())
    with tracing(trace):
        step()
        assert sys.gettrace() is trace
    assert lines == [read_scale.__code__.co_firstlineno + 1]
    rebind("SCALE", 9)
    assert step() == 9


def test_a_call_in_which_a_debugger_starts_is_not_cached(rebind):
    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            self.set_continue()

    @rc.jit
    def step():
        Debugger().set_trace()
        return read_scale()

    with tracing(None):
        step()
        rebind("SCALE", 9)
        assert step() == 9


def test_a_call_from_a_debuggers_prompt_is_not_cached(rebind):
    step = rc.jit(read_scale)

    def prompt(frame, event, arg):
        step()

    with tracing(prompt):
        read_scale()
    rebind("SCALE", 9)
    assert step() == 9


@pytest.mark.parametrize("fails", [False, True])
def test_recording_leaves_tracing_as_it_was(fails):
    before = sys.gettrace()
    with contextlib.suppress(ZeroDivisionError):
        rc.jit(lambda fails: 1 / (not fails))(fails)
    assert sys.gettrace() is before


def test_what_a_garbage_collection_runs_is_not_guarded(rebind):
    def count(phase, info):
        global SCALE
        SCALE += 1

    rebind("SCALE", 0)
    step = rc.jit(lambda: len([[] for _ in range(10_000)]))
    gc.callbacks.append(count)
    try:
        step()
        step()
    finally:
        gc.callbacks.remove(count)
    assert (step.stats.captures, gc.isenabled()) == (1, True)
