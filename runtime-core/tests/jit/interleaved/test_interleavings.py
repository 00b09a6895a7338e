"""Replay equals eager execution, or raises, whatever happens between the calls.

One program lives three times: with `RUNTIME_CORE_JIT` off, on, and verifying. Each
action happens in all three, and all that can be observed must then be the same.
"""

import functools
import gc
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings, stateful
from hypothesis import strategies as st

import runtime_core as rc
from runtime_core._base import _guard
from runtime_core._guards import _frame, _reads
from runtime_core._jit import _outside, _recorder, _signature

pytestmark = pytest.mark.filterwarnings("ignore:.*times in a row")

MODES = ("off", "on", "verify")
SLOTS = 4


@functools.cache
def code_of(name):
    path = Path(__file__).with_name(f"{name}.py")
    return compile(path.read_text(encoding="utf-8"), str(path), "exec")


def load(name, mode):
    module = types.ModuleType(f"{name}_{mode}")
    exec(code_of(name), vars(module))
    return module


# Translating kernels is slow, so each mode's outlive the examples.
kernels_of = functools.cache(functools.partial(load, "kernels"))
steps = load("steps", "all")
READS = list(load("reads", "names").READS)


class World:
    """The program's state. Steps read and rebind its attributes."""

    def __init__(self, mode, scheme):
        self.mode = mode
        self.device, self.other_device = (rc.device(f"{scheme}:{i}") for i in (0, 1))
        self.kernels = kernels_of(mode)
        self.kernels.CONSTANT, self.kernels.helper = 0, self.kernels.plain
        self.front, self.back = self.new(1, 4), self.new(2, 4)
        self.pair = [self.new(7, 4), self.new(8, 4)]
        self.count, self.last, self.log = 0, None, []
        self.slots = [self.new(3 + i, 4 + i % 2 * 4) for i in range(SLOTS)]
        self.ways = load("reads", mode).READS
        self.models, self.functions, self.writers = {}, [], []

    def new(self, first, length):
        return self.device.array(np.arange(first, first + length), np.int32)

    def define(self, shape, way):
        read, write = self.ways[way]()
        self.functions.append(steps.STEPS[shape](self, read))
        self.writers.append(write)

    def replace_model(self, kind):
        self.models[kind] = model = kind()
        model.weights, model.itself = self.back, model

    def buffer(self, place):
        """Four elements: of a slot, from an offset, or a held buffer."""
        slot, offset = place
        found = [*self.slots, self.front, self.back][slot]
        return found if len(found) == 4 else found[offset : offset + 4]

    def buffers(self):
        return [*self.slots, self.front, self.back, *self.pair]

    def state(self):
        return [b.numpy().tolist() for b in self.buffers()], self.count, self.log

    def call(self, number, x, y, a, n, keep=None):
        """What the caller sees. With `keep`, a resulting buffer takes that slot."""
        x, y = self.buffer(x), self.buffer(y)
        function = self.functions[number]
        try:
            result = function(x, y, a, n) if n % 2 else function(x, y, n=n, a=a)
            self.device.synchronize()
        except rc.KernelFault as fault:
            return fault.index, fault.location
        except (steps.Failure, rc.CaptureError) as error:
            return type(error)
        buffers = []
        seen = observe(result, buffers)
        fitting = [b for b in buffers if len(b) in (4, 8)]
        if keep is not None and fitting:
            self.slots[keep] = fitting[n % len(fitting)]
        return seen, [b is x for b in buffers]


def observe(value, buffers):
    """A result as plain data. Its containers are spoilt, as a caller may do."""
    if isinstance(value, rc.Buffer):
        buffers.append(value)
        return value.numpy().tolist()
    if isinstance(value, steps.Report):
        return observe(vars(value), buffers)
    if not isinstance(value, tuple | list | dict):
        return type(value), value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    seen = type(value), [(key, observe(item, buffers)) for key, item in items]
    if not isinstance(value, tuple):
        value.clear()
    return seen


slots = st.integers(0, SLOTS - 1)
places = st.tuples(st.integers(0, SLOTS + 1), st.sampled_from([0, 2, 4]))
numbers = st.sampled_from([2, 3, -1, 0, np.int32(2), np.int32(5), 2.0, 0.5, True])
calls = st.tuples(st.integers(0, 1), places, places, numbers, st.integers(0, 4))
helpers = st.sampled_from(["plain", "negated"])
definitions = st.tuples(st.sampled_from(list(steps.STEPS)), st.sampled_from(READS))


class Interleavings(stateful.RuleBasedStateMachine):
    def __init__(self, scheme="cpu"):
        super().__init__()
        self.worlds = [World(mode, scheme) for mode in MODES]
        self.shapes = []

    def everywhere(self, action):
        outcomes = []
        for world in self.worlds:
            os.environ["RUNTIME_CORE_JIT"] = world.mode
            outcomes.append(action(world))
        return outcomes

    def agree(self, action):
        eager, replayed, verified = self.everywhere(action)
        assert replayed == eager
        assert verified == eager

    def compare_call(self, call, keep=None, through=lambda action: action):
        self.latest, (eager, on, verifying) = call, self.worlds
        before, slots = on.state()[0], list(eager.slots)
        outcomes = self.everywhere(through(lambda world: world.call(*call, keep)))
        assert outcomes[1] == outcomes[2]
        if outcomes[1] is rc.CaptureError and self.shapes[call[0]] in steps.REFUSED:
            eager.slots[:] = slots
        else:
            assert outcomes[1] == outcomes[0]
        if outcomes[1] is steps.Failure:
            # Eager execution has run the commands before the exception, the JIT none.
            for buffer, contents in zip(eager.buffers(), before, strict=True):
                buffer.copy_from(contents)
        assert on.state() == eager.state() == verifying.state()

    @stateful.initialize(pair=st.tuples(definitions, definitions), call=calls)
    def start(self, pair, call):
        for shape, way in pair:
            self.shapes.append(shape)
            self.everywhere(lambda w, shape=shape, way=way: w.define(shape, way))
        self.compare_call(call)

    @stateful.rule(call=calls, keep=st.none() | slots)
    def call(self, call, keep):
        self.compare_call(call, keep)

    @stateful.rule(a=st.sampled_from([1, 2, 3]), n=st.integers(0, 4), keep=slots)
    def call_with_other_scalars(self, a, n, keep):
        *rest, old, _ = self.latest
        self.compare_call((*rest, type(old)(a), n), keep)

    @stateful.rule(slot=slots, times=st.integers(2, 4))
    def feed_back(self, slot, times):
        number, _, *rest = self.latest
        for _ in range(times):
            self.compare_call((number, (slot, 0), *rest), slot)

    @stateful.rule()
    def alias_the_arguments(self):
        number, x, _, *rest = self.latest
        self.compare_call((number, x, x, *rest))

    @stateful.rule(value=st.integers(0, 3), calls_again=st.booleans())
    def rebind(self, value, calls_again):
        self.everywhere(lambda world: world.writers[self.latest[0]](value))
        if calls_again:
            self.compare_call(self.latest)

    @stateful.rule(name=st.sampled_from(["front", "back"]), place=places)
    def rebind_a_held_buffer(self, name, place):
        self.everywhere(lambda world: setattr(world, name, world.buffer(place)))
        self.compare_call(self.latest)

    @stateful.rule(index=st.integers(0, 1), place=places)
    def replace_a_listed_buffer(self, index, place):
        for world in self.worlds:
            world.pair[index] = world.buffer(place)
        self.compare_call(self.latest)

    @stateful.rule(value=st.integers(0, 1), helper=helpers)
    def rebind_what_a_kernel_reads(self, value, helper):
        for kernels in (world.kernels for world in self.worlds):
            kernels.CONSTANT, kernels.helper = value, getattr(kernels, helper)
        self.compare_call(self.latest)

    @stateful.rule(slot=slots, first=st.integers(0, 9), length=st.sampled_from([4, 8]))
    def drop_and_allocate(self, slot, first, length):
        for world in self.worlds:
            world.slots[slot] = None
            world.slots[slot] = world.new(first, length)

    @stateful.rule(slot=slots, place=places)
    def keep_a_view(self, slot, place):
        for world in self.worlds:
            world.slots[slot] = world.buffer(place)

    @stateful.rule(place=places, value=st.integers(0, 9))
    def overwrite(self, place, value):
        self.everywhere(lambda world: world.buffer(place).fill(value))
        self.agree(World.state)

    @stateful.rule(replaces=st.booleans())
    def collect_garbage(self, replaces):
        for world in self.worlds if replaces else ():
            for kind in world.models:
                world.replace_model(kind)
        gc.collect()
        self.compare_call(self.latest)

    @stateful.rule(call=calls, keep=slots)
    def call_on_another_thread(self, call, keep):
        def through(action):
            def run(world):
                with ThreadPoolExecutor(1) as pool:
                    return pool.submit(action, world).result()

            return run

        self.compare_call(call, keep, through)

    @stateful.precondition(lambda self: self.shapes[self.latest[0]] in steps.PURE)
    @stateful.rule(others=st.lists(calls, min_size=2, max_size=2))
    def call_on_threads_at_once(self, others):
        own = [(self.latest[0], *call[1:]) for call in (self.latest, *others)]
        barrier = threading.Barrier(len(own))

        def run(world, call):
            barrier.wait()
            return [world.call(*call) for _ in range(2)]

        def action(world):
            with ThreadPoolExecutor(len(own)) as pool:
                return list(pool.map(functools.partial(run, world), own))

        self.agree(action)
        assert gc.isenabled()


@pytest.fixture(autouse=True)
def _quick_collections_and_switches(monkeypatch):
    monkeypatch.setenv("RUNTIME_CORE_JIT", "on")  # so that it is put back
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    gc.freeze()
    yield
    gc.unfreeze()
    sys.setswitchinterval(interval)


def explore(examples, actions, scheme="cpu", **options):
    stateful.run_state_machine_as_test(
        lambda: Interleavings(scheme),
        settings=settings(
            max_examples=examples,
            stateful_step_count=actions,
            suppress_health_check=list(HealthCheck),
            report_multiple_bugs=False,
            **options,
        ),
    )


def test_replay_equals_eager_execution():
    explore(15, 15)


@pytest.mark.long
@pytest.mark.parametrize(("scheme", "examples"), [("cpu", 400), ("emu", 40)])
def test_replay_equals_eager_execution_at_length(scheme, examples):
    explore(examples, 40, scheme)


def rebind_in_turn(shape, way):
    machine = Interleavings()
    machine.start([(shape, way)], (0, (0, 0), (1, 2), 2, 3))
    for value in (1, 2, 0):
        machine.rebind(value, calls_again=True)
    return machine


@pytest.fixture(params=["followed", "summarised"])
def detail(request, monkeypatch):
    """With "summarised", all code is treated as that of a long loop is."""
    if request.param == "summarised":
        monkeypatch.setattr(_frame.Progress, "is_summarised", True)


@pytest.mark.usefixtures("detail")
@pytest.mark.parametrize("way", READS)
def test_each_way_of_reading_is_guarded_and_still_replays(way):
    machine = rebind_in_turn("fresh", way)
    stats = machine.worlds[1].functions[0].stats
    captures = stats.captures
    machine.compare_call(machine.latest)
    assert (stats.captures, stats.replays) == (captures, 5)


@pytest.mark.parametrize("shape", steps.STEPS)
def test_each_shape_of_step_follows_a_rebinding(shape):
    rebind_in_turn(shape, "attribute").feed_back(0, 2)


def without_guards(way):
    def write(source, guards, *args):
        _guard.write_guards(source, [g for g in guards if g.way != way], *args)

    return _outside, "write_guards", write


Recording, Signature = _recorder.Recording, _signature.Signature
BREAKAGES = {
    "globals": without_guards(_guard.NAME),
    "closures": without_guards(_guard.CELL),
    "attributes": without_guards(_guard.ATTRIBUTE),
    "methods": without_guards(_guard.OWN_ATTRIBUTE),
    "kernels": (Recording, "add_guards", lambda *_: None),
    "items": without_guards(_guard.ITEM),
    "sequences": without_guards(_guard.ITEMS),
    "mappings": without_guards(_guard.PAIRS),
    "arrays": without_guards(_guard.CALL),
    "impure calls": (_reads.Reads, "note_opaque", lambda *_: None),
    "own changes": (_outside.OutsideWriter, "write_stores", lambda *_: None),
    "overlap": (Signature, "_write_overlaps", lambda *_: None),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "attributes" else pytest.mark.long)
        for name in BREAKAGES
    ],
)
def test_a_broken_guard_is_found(name, monkeypatch):
    monkeypatch.setattr(*BREAKAGES[name])
    with pytest.raises(AssertionError):
        explore(2000, 15, phases=[Phase.generate])
