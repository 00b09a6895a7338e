"""Results, temporaries, constants, and replays that overlap in time."""

import collections
import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl


@rc.kernel
def add(out, x, a):
    i = kl.global_id(0)
    out[i] = x[i] + a


def plus(x, a):
    out = x.device.empty(x.shape, x.dtype)
    add.over(x.shape)(out, x, a)
    return out


def items(buffer):
    return buffer.numpy().tolist()


@pytest.fixture
def x(dev):
    return dev.array([1, 2, 3], np.int32)


def test_each_call_gets_fresh_results(x):
    step = rc.jit(plus)
    results = [step(x, a) for a in range(5)]
    assert [items(result)[0] for result in results] == [1, 2, 3, 4, 5]


def test_a_result_can_be_the_next_argument(x):
    step = rc.jit(lambda x: plus(plus(x, 1), 1))
    for _ in range(10):
        x = step(x)
    assert (items(x), step.stats.captures) == ([21, 22, 23], 1)


def test_a_returned_argument_or_held_buffer_is_that_object(dev, x):
    step = rc.jit(lambda c: (c, c[0], x))
    for argument in [dev.zeros(2)], [dev.zeros(2)]:
        container, buffer, held = step(argument)
        assert container is argument
        assert buffer is argument[0]
        assert held is x


def test_a_returned_view_of_an_argument_shares_its_memory(dev):
    step = rc.jit(lambda x: x[1:3])
    for _ in range(2):
        whole = dev.zeros(5, np.int32)
        step(whole[1:]).fill(7)
        assert items(whole) == [0, 0, 7, 7, 0]


def test_returned_views_of_one_result_share_its_memory(x):
    @rc.jit
    def step(x):
        out = plus(x, 0)
        return out, out, out[1:]

    earlier = step(x)
    first, second, tail = step(x)
    tail.fill(0)
    assert first is second
    assert (items(first), items(earlier[0])) == ([1, 0, 0], [1, 2, 3])


def test_a_view_keeps_its_temporary_alive(x):
    step = rc.jit(lambda x, a: plus(x, a)[2])
    assert [items(view) for view in [step(x, 1), step(x, 2)]] == [4, 5]


def test_numbers_are_returned_with_their_values():
    step = rc.jit(lambda n, a: (n + 1, a * n, n > 2, "text", None, 4))
    assert step(1, 0.5) == (2, 0.5, False, "text", None, 4)
    assert step(3, 1.5) == (4, 4.5, True, "text", None, 4)


@dataclasses.dataclass(frozen=True)
class Pair:
    left: object
    right: object


def test_results_can_be_nested_in_containers(x):
    Named = collections.namedtuple("Named", "value")
    step = rc.jit(lambda x, a: {"k": [Pair(Named(plus(x, a)), a)]})
    pairs = [step(x, a)["k"][0] for a in (1, 2)]
    assert [(items(p.left.value)[0], p.right) for p in pairs] == [(2, 1), (3, 2)]


def test_a_deeply_nested_result_is_not_taken_for_a_temporary(x):
    @rc.jit
    def step(x):
        result = plus(x, 1)
        plus(x, 100)
        for _ in range(30):
            result = [result]
        return result

    result = step(x)
    for _ in range(30):
        (result,) = result
    assert items(result) == [2, 3, 4]


def test_mutable_results_are_fresh():
    step = rc.jit(lambda: ([1], {"k": 1}, {1}, np.ones(1)))
    *containers, array = step()
    for container in containers:
        container.clear()
    array[0] = 5
    assert step() == ([1], {"k": 1}, {1}, np.ones(1))


def test_a_returned_closure_has_its_own_calls_values(x):
    @rc.jit
    def step(x, a):
        out = plus(x, a)
        return lambda: (items(out)[0], a)

    readers = [step(x, 1), step(x, 2)]
    assert [read() for read in readers] == [(2, 1), (3, 2)]


def test_a_generator_or_a_coroutine_is_refused():
    def generator():
        yield 1

    async def coroutine():
        return 1

    for function in (generator, coroutine, lambda: [map(abs, [1])]):
        with pytest.raises(rc.CaptureError, match="return a tuple or a list"):
            rc.jit(function)()


@pytest.mark.parametrize(
    "make",
    [lambda dev: dev.zeros(2, np.int32), lambda dev: dev.array([0, 0], np.int32)],
    ids=["zeros", "constant"],
)
@pytest.mark.parametrize("is_returned", [False, True])
def test_zeros_and_constants_are_fresh_in_every_replay(dev, make, is_returned):
    @rc.jit
    def step():
        total = make(dev)
        add.over(2)(total, total, 1)
        return total if is_returned else plus(total, 0)

    assert [items(step()) for _ in range(3)] == [[1, 1]] * 3


def test_a_host_array_is_read_when_it_is_uploaded(dev):
    @rc.jit
    def step():
        array = np.zeros(1, np.int32)
        first = dev.array(array)
        array += 1
        return first, dev.array(array)

    assert [[items(b) for b in step()] for _ in range(2)] == [[[0], [1]]] * 2


def test_empty_buffers_and_steps_do_nothing(dev):
    assert rc.jit(lambda: None)() is None
    assert items(rc.jit(plus)(dev.zeros(0, np.int32), 1)) == []


def planned_nbytes(graph):
    return int(re.search(r"planned into ([\d,]+)", graph.explain())[1].replace(",", ""))


def test_a_chain_of_temporaries_needs_room_for_two(dev):
    @rc.jit
    def step(x):
        for _ in range(20):
            x = plus(x, 1)
        return x

    x = dev.zeros(1024, np.int32)
    assert planned_nbytes(step.capture(x)) == 2 * x.nbytes
    assert items(step(x)) == [20] * 1024


def test_live_temporaries_do_not_share_memory(dev):
    @rc.jit
    def step(x):
        return [plus(t, 0) for t in [plus(x, a) for a in range(5)]]

    x = dev.zeros(1024, np.int32)
    assert planned_nbytes(step.capture(x)) == 5 * x.nbytes
    assert [items(result)[-1] for result in step(x)] == [0, 1, 2, 3, 4]


def test_an_impossible_temporary_is_refused_before_any_work(dev, x):
    @rc.jit
    def step():
        x.fill(0)
        dev.zeros(2**55, np.uint8)

    with pytest.raises(rc.OutOfMemory):
        step()
    assert items(x) == [1, 2, 3]


@pytest.mark.parametrize(
    "use",
    [
        lambda b: b.numpy(),
        lambda b: b.fill(0),
        lambda b: b[0],
        lambda b: b.copy_from([1, 2, 3]),
        lambda b: plus(b, 1),
        lambda b: rc.host_call(print, b),
        np.from_dlpack,
        rc.jit(lambda b: None),
        lambda b: rc.jit(lambda: plus(b, 1))(),
        lambda b: rc.jit(lambda: b)(),
    ],
)
@pytest.mark.parametrize("which", [0, 1], ids=["argument", "temporary"])
def test_an_escaped_buffer_raises_when_used(x, use, which):
    escaped = []
    rc.jit(lambda x: escaped.extend([x, plus(x, 1)]))(x)
    with pytest.raises(rc.CaptureError, match=r"(?s)escaped.*return it"):
        use(escaped[which])


@pytest.fixture
def long_step():
    @rc.jit
    def step(x, a):
        for _ in range(4):
            x = plus(x, a)
        return x[-1:]

    return step


def test_replays_in_flight_keep_their_own_arguments(dev, long_step):
    x = dev.zeros(1 << 18, np.int32)
    results = [long_step(x, a) for a in range(30)]
    assert [items(result) for result in results] == [[4 * a] for a in range(30)]


def test_replays_in_flight_outlive_their_function(dev):
    def run(a):
        held = dev.array(np.full(1 << 18, a, np.int32))
        return rc.jit(lambda: plus(plus(held, 1), 1)[-1:])()

    assert [items(result) for result in map(run, range(6))] == [
        [a + 2] for a in range(6)
    ]


@pytest.mark.parametrize("length", [8, 1 << 15])
def test_threads_can_replay_one_function_at_once(dev, long_step, length):
    def work(thread):
        x = dev.array(np.full(length, 1000 * thread, np.int32))
        return [items(long_step(x, a))[0] for a in range(100)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert results == [[1000 * t + 4 * a for a in range(100)] for t in range(4)]


def test_recording_does_not_capture_other_threads(x):
    seen = []

    def elsewhere():
        return items(plus(x, 1))

    @rc.jit
    def step():
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(elsewhere).result())

    assert "0 commands" in step.capture().explain()
    assert seen == [[2, 3, 4]]
