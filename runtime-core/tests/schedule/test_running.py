"""What schedules compute, and what they return."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core import ir
from runtime_core.backend import Lowerer


@rc.kernel
def affine(out, x, a, b):
    i = kl.global_id(0)
    if i < out.shape[0]:
        out[i] = a * x[i] + b


@rc.kernel
def count_up(out):
    out[kl.global_id(0)] = kl.global_id(0)


def ints(dev, shape, name=""):
    return rc.Placeholder(shape, np.int32, dev, name=name)


def items(buffer):
    return buffer.numpy().tolist()


def test_each_kind_of_item_takes_effect_in_order(each_dev, way):
    x, a, b, c, d = (ints(each_dev, 4) for _ in range(5))
    schedule = [
        rc.Launch(affine, [a, x, 2, 1], over=4),
        rc.Fill(b, 7),
        rc.Copy(b[1:3], a[2:]),
        rc.HostCall(lambda out, b: np.cumsum(b, out=out), [c, b], writes=c),
        rc.Allocate(d),
        rc.Launch(affine, [d, c, -1, 0], grid=2, block=3),
    ]
    run = way(lambda buffer: rc.run_schedule(schedule, {x: buffer})[d])
    for start in (0, 10):
        data = np.arange(start, start + 4, dtype=np.int32)
        expected = -np.cumsum([7, *(2 * data[2:] + 1), 7])
        assert_array_equal(run(each_dev.array(data)).numpy(), expected)


def test_an_output_is_the_supplied_buffer_or_a_fresh_one(dev, way):
    out, own = ints(dev, 3), dev.zeros(3, np.int32)
    schedule = [rc.Launch(count_up, [out], over=3)]
    run = way(lambda values=None: rc.run_schedule(schedule, values)[out])
    assert run({out: own}) is own
    assert items(own) == [0, 1, 2]
    first, second = run(), run()
    first.fill(9)
    assert (items(first), items(second)) == ([9, 9, 9], [0, 1, 2])


def test_the_outputs_are_by_default_what_nothing_reads_afterwards(dev):
    x, between, updated, last, spare = (ints(dev, 2) for _ in range(5))
    schedule = [
        rc.Copy(between, x),
        rc.Copy(updated, between),
        rc.Copy(last[:1], updated[1:]),
        rc.Launch(affine, [updated, updated, 2, 0], over=2),
        rc.Allocate(spare),
    ]
    values = {x: dev.array([3, 4], np.int32)}
    results = rc.run_schedule(schedule, values)
    assert results.keys() == {updated, last, spare}
    assert (items(results[updated]), results[spare].shape) == ([6, 8], (2,))

    tail = between[1:]
    results = rc.run_schedule(schedule, values, outputs=[tail, x])
    assert [items(buffer) for buffer in results.values()] == [[4], [3, 4]]
    assert rc.run_schedule(schedule, values, outputs=last).keys() == {last}
    assert rc.run_schedule(schedule, values, outputs=()) == rc.run_schedule([]) == {}


def test_empty_outputs_and_empty_writes_work(each_dev, way):
    empty, out = ints(each_dev, (0, 2)), ints(each_dev, 2)
    result = way(lambda: rc.run_schedule([], outputs=empty)[empty])()
    assert type(result._storage) is type(each_dev.empty(0)._storage)
    assert result.numpy().shape == (0, 2)
    assert way(lambda: rc.run_schedule([rc.Fill(out[:0], 1)])[out])().shape == (2,)


def test_two_placeholders_may_be_given_one_buffer(dev):
    x, out, buffer = ints(dev, 2), ints(dev, 2), dev.array([1, 2], np.int32)
    schedule = [rc.Launch(affine, [out, x, 3, 0], over=2)]
    assert rc.run_schedule(schedule, {out: buffer, x: buffer}) == {out: buffer}
    assert items(buffer) == [3, 6]


def test_variables_reach_shapes_views_grids_and_arguments(each_dev, way):
    n, shift = rc.Var("n", 0, 8), rc.Var("shift")
    a, b = ints(each_dev, 2 * n + 1), ints(each_dev, (n, 2))
    schedule = [
        rc.Launch(count_up, [a], over=a.shape),
        rc.Launch(
            affine, [b.reshape(-1), a[1:], n, -shift], grid=rc.cdiv(b.size, 3), block=3
        ),
    ]
    run = way(lambda i, j: rc.run_schedule(schedule, {n: i, "shift": j})[b])
    for i, j in [(3, 1), (8, -5), (0, 0), (1, 2)]:
        expected = (i * np.arange(1, 2 * i + 1) - j).reshape(i, 2)
        assert_array_equal(run(i, j).numpy(), expected)
    assert not isinstance(run, rc.Jitted) or run.stats.captures == 1


def test_a_variable_can_index_a_buffer_that_exists(dev, way):
    cache, row = dev.zeros((3, 2), np.int32), rc.Var("row")
    new = ints(dev, cache[row : row + 1].shape)
    assert new.shape == (1, 2)
    schedule = [
        rc.Fill(new, 5),
        rc.Copy(cache[row : row + 1], new),
        rc.Fill(cache.reshape(row + 1, -1)[0, :1].view(np.uint32), 1),
    ]
    run = way(lambda i: rc.run_schedule(schedule, {row: i}))
    assert run(2) == run(1) == {}
    assert items(cache) == [[1, 0], [5, 5], [5, 5]]


def test_a_longer_buffer_serves_a_symbolic_first_axis(dev, way):
    n = rc.Var("n")
    out, buffer = ints(dev, (n, 1)), dev.zeros((4, 1), np.int32)
    run = way(lambda b, i: rc.run_schedule([rc.Fill(out, 2)], {out: b, n: i})[out])
    assert [items(run(buffer, i)) for i in (1, 3)] == [[[2]], [[2]] * 3]
    assert items(buffer) == [[2], [2], [2], [0]]


def test_a_variables_type_is_that_of_the_kernels_argument(dev, way):
    rate, wide = rc.Var("rate", dtype=float), rc.Var("wide", dtype="i8")
    scaled, far = rc.Placeholder(1, "f4", dev), rc.Placeholder(1, "i8", dev)
    one = dev.array([1], np.int32)
    schedule = [
        rc.Launch(affine, [scaled, one, rate / 4, 0], over=1),
        rc.Launch(affine, [far, one, wide, 1], over=1),
    ]
    run = way(lambda *pair: rc.run_schedule(schedule, {rate: pair[0], wide: pair[1]}))
    assert [items(b) for b in run(3, 2**40).values()] == [[0.75], [2**40 + 1]]


EXPRESSIONS = st.recursive(
    st.sampled_from(["n", "m", "2", "-3"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *(f"({{}} {symbol} {{}})" for symbol in "+-*&"),
                *("({} // 3)", "({} % 5)", "-{}", "abs({})", "rc.cdiv({}, 4)"),
                *("rc.minimum({}, {})", "rc.maximum({}, {})"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(text=EXPRESSIONS, n=st.integers(-4, 9), m=st.integers(0, 3))
def test_an_expression_has_pythons_value_and_fits_its_allocation(dev, text, n, m):
    expression = eval(text, {"rc": rc, "n": rc.Var("n", -4, 9), "m": rc.Var("m", 0, 3)})
    expected, seen = eval(text, {"rc": rc, "n": n, "m": m}), []
    out = ints(dev, rc.minimum(abs(expression), 10_000))
    schedule = [rc.HostCall(seen.append, [expression]), rc.Fill(out, 1)]
    result = rc.run_schedule(schedule, {"n": n, "m": m})[out]
    assert seen == [expected]
    assert result.shape == (min(abs(expected), 10_000),)
    assert result.nbytes <= result._storage.block.view.nbytes


def test_an_expression_may_be_thousands_of_operations_deep():
    rate, expected, seen = rc.Var("rate", dtype=float), 2.0, []
    for _ in range(3000):
        rate, expected = rate * 0.999, expected * 0.999
    rc.run_schedule([rc.HostCall(seen.append, [rate])], {"rate": 2.0})
    assert seen == [expected]


def test_ir_is_launched_with_its_own_block_or_over_a_shape(each_dev):
    b = ir.Builder("positions", block=2)
    i = b.position("global_id", 0)
    b.store(b.buffer("out", np.int32), [i], i)
    kernel, first, second = b.finish(), ints(each_dev, 4), ints(each_dev, 3)
    results = rc.run_schedule(
        [rc.Launch(kernel, [first], grid=2), rc.Launch(kernel, [second], over=3)]
    )
    assert [items(buffer) for buffer in results.values()] == [[0, 1, 2, 3], [0, 1, 2]]


def test_equal_ir_is_lowered_once_and_keeps_its_own_lines(dev, monkeypatch):
    def run(line):
        b = ir.Builder("past_the_end")
        b.location = ir.Location("model.txt", line)
        b.store(b.buffer("out", np.int32), [b.const(1, np.int32)], b.const(0, np.int32))
        rc.run_schedule([rc.Launch(b.finish(), [ints(dev, 1)], grid=1)])
        with pytest.raises(rc.KernelFault, match=f"model.txt:{line}"):
            dev.synchronize()

    run(1), run(2)
    monkeypatch.delattr(Lowerer, "lower")
    run(1)


def test_a_schedule_spans_devices(way):
    here, there, back = ints("cpu:0", 3), ints("emu", 3), ints("cpu:1", 3)
    schedule = [
        rc.Launch(count_up, [here], over=3),
        rc.Copy(there, here),
        rc.Launch(affine, [there, there, 2, 1], over=3),
        rc.Copy(back, there),
    ]
    result = way(lambda: rc.run_schedule(schedule)[back])()
    assert (result.device.name, items(result)) == ("cpu:1", [1, 3, 5])


def test_a_buffer_that_gives_only_its_shape_needs_no_write(dev):
    @rc.kernel
    def length(out, x):
        out[0] = x.shape[0]

    out = ints(dev, 1)
    results = rc.run_schedule([rc.Launch(length, [out, ints(dev, 5)], over=1)])
    assert {key: items(buffer) for key, buffer in results.items()} == {out: [5]}


def test_a_replay_calls_the_callers_own_objects(dev):
    seen, n = [], rc.Var("n")
    schedule = [rc.HostCall(seen.append, [n + 1]), rc.HostCall(list.append, [seen, 0])]
    step = rc.jit(lambda i: rc.run_schedule(schedule, {n: i}))
    step(1), step(2)
    assert seen == [2, 0, 3, 0]


def test_a_jitted_function_mixes_its_parameters_with_free_variables(dev):
    n = rc.Var("n", 1, 4)

    @rc.jit(bounds={"k": (1, 3)})
    def step(k):
        out = ints(dev, k * n + k)
        schedule = [rc.Launch(count_up, [out], over=n * k + k)]
        return rc.run_schedule(schedule, {n: 2})[out]

    assert [items(step(k)) for k in (1, 3)] == [[*range(3)], [*range(9)]]
    assert step.stats.captures == 1


def test_run_schedule_can_itself_be_jitted(dev):
    n = rc.Var("n", 0, 4)
    x, out = ints(dev, 4), ints(dev, n)
    schedule = [rc.Launch(affine, [out, x, n, 0], over=n)]
    run = rc.jit(rc.run_schedule, static="commands")
    for i in (2, 4):
        values = {n: i, x: dev.array(np.arange(4) + i, np.int32)}
        assert items(run(schedule, values)[out]) == [i * (i + j) for j in range(i)]
    assert run.stats.captures == 1


def test_a_fault_is_raised_by_the_next_wait(dev):
    out = ints(dev, 2)
    result = rc.run_schedule([rc.Launch(count_up, [out], over=3)])[out]
    with pytest.raises(rc.KernelFault, match="index 2"):
        result.numpy()


def test_the_error_of_a_host_call_is_its_own_and_stops_the_rest(dev):
    buffer = dev.zeros(1, np.int32)
    schedule = [rc.Fill(buffer, 1), rc.HostCall(lambda: 1 / 0), rc.Fill(buffer, 2)]
    with pytest.raises(ZeroDivisionError):
        rc.run_schedule(schedule)
    assert items(buffer) == [1]
