"""Kernels written in OpenCL C."""

import numpy as np
import pytest

import runtime_core as rc

TEXT = """
kernel void scale(global float *out, global const float *x, float a) {
    out[get_global_id(0)] = a * x[get_global_id(0)];
}

__attribute__((reqd_work_group_size(2, 1, 1)))
kernel void swap(global float2 *pairs, unsigned int first) {
    local float2 shared[2];
    shared[get_local_id(0)] = pairs[first + get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    pairs[first + get_global_id(0)] = shared[1 - get_local_id(0)];
}

kernel void scratch(local int *x) {}
"""


@pytest.fixture(scope="module")
def scale(opencl):
    return opencl.compile_source(TEXT, "scale")


@pytest.mark.parametrize(("to", "start"), [(0, 0), (0, 5), (5, 0), (1, 5), (3, 3)])
def test_views_start_at_any_element(opencl, scale, to, start):
    expected = np.arange(10, dtype="f4")
    x = opencl.array(expected)
    scale[2, 2](x[to : to + 4], x[start : start + 4], 0.5)
    expected[to : to + 4] = 0.5 * expected[start : start + 4]
    np.testing.assert_array_equal(x.numpy(), expected)


def test_views_that_overlap_in_part_are_refused(opencl, scale):
    x = opencl.zeros(10)
    with pytest.raises(rc.ArgumentError, match="overlap in part"):
        scale[1, 4](x[:4], x[2:6], 1.0)


def test_it_replays_with_other_arguments(opencl, scale):
    step = rc.jit(lambda x, a: scale[1, 2](x, x, a))
    x, y = opencl.array([1, 2], "f4"), opencl.array([3, 4], "f4")
    step(x, 2.0)
    step(y, 3.0)
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([2, 4], [9, 12])


def test_vectors_and_a_required_block(opencl):
    swap, x = opencl.compile_source(TEXT, "swap"), opencl.array(range(6), "f4")
    swap[1, 2](x, np.uint32(1))
    assert x.numpy().tolist() == [0, 1, 4, 5, 2, 3]
    with pytest.raises(rc.ArgumentError, match=r"needs the block \(2, 1, 1\)"):
        swap[2, 1](x, np.uint32(1))


def test_other_arguments_are_refused(opencl, scale):
    x = opencl.zeros(4)
    for args in [(x, x), (x, x, 1), (x, 1.0, 1.0), (x, x.view("i4"), 1.0), (x, x, x)]:
        with pytest.raises(
            rc.ArgumentError, match=r"takes \(float\*, float\*, float\)"
        ):
            scale[1, 4](*args)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("kernel void f(global int *x) { x[0] = missing; }", "f", "missing"),
        (TEXT, "other", "it defines: .*scale"),
        ("", "", "does not define"),
        (TEXT, "scratch", "local memory"),
        (TEXT + "\0", "scale", "NUL"),
        (TEXT + "// \ud800", "scale", "not valid Unicode"),
    ],
    ids=["wrong", "no such kernel", "empty", "local pointer", "NUL", "surrogate"],
)
def test_bad_source_is_a_compile_error(opencl, text, name, message):
    with pytest.raises(rc.CompileError, match=message):
        opencl.compile_source(text, name)
