"""CompiledKernel and standard code is known to be pure, or the step is not cached."""

import collections
import contextlib
import ctypes
import dataclasses
import datetime
import enum
import fractions
import functools
import heapq
import io
import itertools
import logging
import math
import operator
import os
import random
import re
import secrets
import statistics
import sys
import tempfile
import threading
import time
import typing
import uuid
import warnings
from concurrent.futures import Future
from pathlib import Path
from time import perf_counter

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

GENERATOR, TICKS, STREAM = np.random.default_rng(0), itertools.count(), io.StringIO()
SOURCES = {"clock": time.time, "numbers": (n for n in itertools.count())}
HERE, LOCK, DONE = Path(__file__), threading.Lock(), Future()
DONE.set_result(1)
DRAW, CELL = functools.partial(random.gauss, 0, 1), ctypes.c_int(1)
LOGGER, PATTERN = logging.getLogger(__name__), re.compile("a+")


@rc.kernel
def add(out, x, a):
    i = kl.global_id(0)
    out[i] = x[i] + a


def clock_of(module):
    return module.monotonic()


IMPURE = {
    "random.random": lambda: random.random(),
    "np.random.rand": lambda: np.random.rand(),
    "np.random.default_rng": lambda: np.random.default_rng().random(),
    "GENERATOR": lambda: GENERATOR.normal(),
    "secrets.randbits": lambda: secrets.randbits(8),
    "os.urandom": lambda: os.urandom(1),
    "uuid.uuid4": lambda: uuid.uuid4(),
    "DRAW": lambda: DRAW(),
    "time.time": lambda: time.time(),
    "perf_counter": lambda: perf_counter(),
    "datetime.datetime": lambda: datetime.datetime.now(),
    "np.datetime64": lambda: np.datetime64("now"),
    "SOURCES['clock']": lambda: SOURCES["clock"](),
    "time.perf_counter": lambda: getattr(time, "perf_" + "counter")(),
    "time.process_time": lambda: list(map(operator.call, [time.process_time])),
    "time.thread_time": lambda: max([time], key=id).thread_time(),
    "TICKS": lambda: next(TICKS),
    "SOURCES['numbers']": lambda: next(zip("a", SOURCES["numbers"], strict=False)),
    "open": lambda: open(__file__).close(),
    "HERE.read_text": lambda: HERE.read_text(),
    "os.path.getsize": lambda: os.path.getsize(__file__),
    "np.fromfile": lambda: np.fromfile(__file__, np.uint8, 1),
    "tempfile.gettempdir": lambda: tempfile.gettempdir(),
    "the method tofile": lambda: np.zeros(1).tofile(os.devnull),
    "STREAM": lambda: print("lost", file=STREAM),
    "LOCK": lambda: LOCK.locked(),
    "DONE": lambda: DONE.result(),
    "CELL": lambda: CELL.value,
    "LOGGER.hasHandlers": lambda: LOGGER.hasHandlers(),
    "Options.__subclasses__": lambda: Options.__subclasses__(),
    "eval": lambda: eval("1"),
    "threading.Thread": lambda: threading.Thread().name,
}


@pytest.mark.parametrize("name", IMPURE)
def test_an_impure_call_is_made_each_time_and_its_line_is_named(name):
    function = IMPURE[name]
    step = rc.jit(lambda: function() is None)
    step()
    step()
    (reason,) = step.stats.reasons
    assert reason.startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")
    assert f"what {name}" in reason
    assert "pass the result in" in reason


class Colour(enum.Enum):
    RED = 1


class Size(typing.NamedTuple):
    rows: int


@dataclasses.dataclass
class Options:
    depth: int = 2


@contextlib.contextmanager
def doubled(n):
    yield 2 * n


def with_contexts():
    with doubled(2) as n, np.errstate(all="ignore"), contextlib.suppress(KeyError):
        return n


def with_handlers():
    try:
        try:
            with doubled(1):
                raise KeyError
        except ValueError:
            return 0
        finally:
            depth = 1
    except KeyError:
        return depth


def with_a_class():
    class Local:
        value = math.tau

    return Local().value


def with_a_dead_branch(is_training=False):
    return random.random() if is_training else 0.5


def with_a_dead_branch_in_a_long_loop():
    for t in range(3000):
        if t < 0:
            time.sleep(1)
    return t


PURE = [
    lambda: math.sqrt(2) + abs(-1) + round(math.pi) + divmod(7, 2)[0],
    lambda: float(np.linalg.norm(np.linspace(0, 1, 5) ** 2) + np.finfo("f4").eps),
    lambda: np.prod((2, 3)) + np.dtype("f4").itemsize + np.float32(2).item(),
    lambda: np.add.reduce(np.r_[1, 2]) + np.iinfo(np.int8).max + np.mgrid[:2].sum(),
    lambda: np.random.default_rng(3).normal() + random.Random(3).random(),
    lambda: list(itertools.product(range(2), repeat=2)),
    lambda: list(itertools.chain.from_iterable(["ab"])),
    lambda: functools.reduce(operator.mul, [2, 3]) + heapq.nsmallest(1, [2, 1])[0],
    lambda: collections.Counter("aab").most_common(1),
    lambda: sorted(dict.fromkeys("ba"), key=str.upper),
    lambda: statistics.mean([1, 2]) + fractions.Fraction(1, 2),
    lambda: PATTERN.sub("b", "aa") + re.escape("a") + "{}".format(1),  # noqa: UP032
    lambda: HERE.stem + os.path.join("a", "b"),
    lambda: (Colour.RED.value, Colour(1).name, Size(2).rows, Size(2)._replace(rows=3)),
    lambda: dataclasses.replace(Options(), depth=3).depth + typing.cast("int", 1),
    lambda: isinstance(GENERATOR, np.random.Generator) and GENERATOR is not None,
    lambda: 1 if LOCK else sys.maxsize,
    lambda: sys.version_info >= (3, 11),
    lambda: print("shown once", file=sys.stderr),
    lambda: (LOGGER.warning("once %s", 1), logging.getLogger("a").info("once")),
    lambda: warnings.warn("once", ImportWarning, stacklevel=1),
    with_contexts,
    with_handlers,
    with_a_class,
    with_a_dead_branch,
    with_a_dead_branch_in_a_long_loop,
]


@pytest.mark.filterwarnings("ignore:once")
@pytest.mark.parametrize("function", PURE)
def test_pure_code_is_cached(function):
    step = rc.jit(function)
    assert function() == step() == step()
    assert step.stats.reasons == []


def test_each_call_draws_its_own_numbers(dev):
    generator, twin = np.random.default_rng(1), np.random.default_rng(1)
    step = rc.jit(lambda: dev.array(generator.random(2)))
    for _ in range(3):
        assert step().numpy().tolist() == twin.random(2).tolist()


def test_the_line_is_that_of_the_helper():
    step = rc.jit(lambda: clock_of(time))
    assert step() <= step()
    line = clock_of.__code__.co_firstlineno + 1
    assert step.stats.reasons[0].startswith(f"{__file__}:{line}: ")


def test_an_impure_call_late_in_a_long_loop_is_seen():
    @rc.jit
    def step():
        total = 0
        for t in range(3000):
            if t == 2999:
                total += next(TICKS)
        return total

    assert step() + 1 == step()


def test_the_warning_names_the_line_and_the_repair():
    step = rc.jit(lambda: random.random())
    line = step.__wrapped__.__code__.co_firstlineno
    with pytest.warns(RuntimeWarning, match=rf":{line}: .*random\.random.*capture"):
        [step() for _ in range(8)]


def test_a_graph_freezes_what_the_function_drew():
    graph = rc.jit(lambda: random.random()).capture()
    assert graph() == graph()


def test_a_host_call_may_be_impure():
    drawn = []
    step = rc.jit(lambda: rc.host_call(lambda: drawn.append(next(TICKS))))
    step()
    step()
    assert (drawn[1] - drawn[0], step.stats.captures) == (1, 1)


def test_a_notebooks_console_is_no_reason_to_record_again(monkeypatch):
    class Console:
        def write(self, text):
            self.written_at = time.time()

    monkeypatch.setattr(sys, "stdout", Console())
    step = rc.jit(lambda: print("once"))
    step()
    step()
    assert step.stats.captures == 1


@pytest.mark.parametrize("wait", [rc.Device.synchronize, lambda _: rc.host_call(int)])
def test_an_impure_call_after_a_wait_for_the_steps_work_is_refused(dev, wait):
    @rc.jit
    def step(x):
        x.fill(1)
        wait(dev)
        return perf_counter()

    with pytest.raises(rc.CaptureError, match="perf_counter is used after") as caught:
        step(dev.zeros(1))
    assert caught.value.location.line == step.__wrapped__.__code__.co_firstlineno + 4


@pytest.fixture
def shared(dev):
    array = np.ones(2, np.float32)
    return array, rc.from_dlpack(array, dev)


@pytest.mark.parametrize("use", [lambda a: a[0], lambda a: np.multiply(a, 9, out=a)])
def test_python_on_memory_that_the_step_has_written_is_refused(dev, shared, use):
    array, buffer = shared

    @rc.jit
    def step(x):
        add.over(2)(x, x, 1)
        use(array)

    step(dev.zeros(2))
    array[:] = 1
    with pytest.raises(rc.CaptureError, match=r"(?s)array shares memory.*host_call"):
        step(buffer)
    assert array.tolist() == [1, 1]


def test_a_change_to_memory_that_the_step_has_read_is_refused(dev, shared):
    array, buffer = shared

    @rc.jit
    def step():
        copy = buffer.to(dev)
        array[0] = 5
        return copy

    with pytest.raises(rc.CaptureError, match="changes array, which an earlier"):
        step()


def test_python_may_fill_shared_memory_before_the_commands(dev, shared):
    array, buffer = shared

    @rc.jit
    def step():
        array[:] = 3
        add.over(2)(buffer, buffer, 1)
        dev.synchronize()

    for _ in range(3):
        step()
        assert array.tolist() == [4, 4]


def test_a_replay_waits_if_its_function_does(dev, shared):
    @rc.kernel
    def slowly_add(x, n):
        for _ in range(n):
            x[0] += 1

    array, buffer = shared

    @rc.jit
    def step():
        slowly_add[1, 1](buffer, 2_000_000)
        dev.synchronize()

    for calls in 1, 2, 3:
        step()
        assert array[0] == 1 + 2_000_000 * calls
    assert step.stats.captures == 1


def test_an_operation_of_torch_between_two_kernels_is_refused(dev):
    torch = pytest.importorskip("torch")
    tensor = torch.ones(2)
    buffer = rc.from_dlpack(tensor, dev)

    @rc.jit
    def step():
        add.over(tensor.shape[0])(buffer, buffer, 1)
        tensor.mul_(10)

    with pytest.raises(rc.CaptureError, match="tensor may share memory"):
        step()
    assert tensor.tolist() == [1, 1]


def test_the_layers_of_a_torch_module_are_guarded():
    torch = pytest.importorskip("torch")

    class Gain(torch.nn.Module):
        def forward(self, x):
            return 2 * x

    model = torch.nn.Sequential()
    step = rc.jit(lambda n: model(n))
    for depth in 1, 2, 3:
        model.append(Gain())
        assert (step(1), step(3)) == (2**depth, 3 * 2**depth)
        assert step.stats.captures == depth
