"""Kernels in CUDA C++."""

import ml_dtypes
import numpy as np
import pytest
from support import SCALE, items

import runtime_core as rc


@pytest.fixture(scope="module")
def scale():
    return rc.device("cuda").compile_source(SCALE, "scale", reads=(1,), writes=(0,))


def test_a_buffer_arrives_as_the_address_of_its_view(dev, scale):
    x, out = dev.array(np.arange(6), "f4"), dev.zeros(6)
    scale[2, 2](out[1:], x[2:], 0.5, 3)
    assert items(out) == [0, 1, 1.5, 2, 0, 0]


def test_scalars_of_every_size_arrive(dev):
    text = """
        __global__ void take(double *out, bool a, signed char b, unsigned short c,
                             int d, long e, unsigned long long f, float g, double h) {
            double all[] = {(double)a, (double)b, (double)c, (double)d, (double)e,
                            (double)f, g, h};
            for (int i = 0; i < 8; i++) out[i] = all[i];
        }
    """
    values = [True, np.int8(-2), np.uint16(65535), -4, np.int64(-(2**40))]
    values += [np.uint64(2**63), np.float32(1.5), np.float64(0.1)]
    out = dev.zeros(8, "f8")
    dev.compile_source(text, "take")[1, 1](out, *values)
    assert items(out) == [float(value) for value in values]


def test_templates_namespaces_and_the_half_headers_work(dev):
    text = """
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        namespace ns {
        template <class T> __global__ void twice(T *__restrict__ x, T more) {
            x[threadIdx.x] = x[threadIdx.x] + x[threadIdx.x] + more;
        }
        }
    """
    for name, dtype in [("__half", np.float16), ("__nv_bfloat16", ml_dtypes.bfloat16)]:
        x = dev.array([1, 2], dtype)
        dev.compile_source(text, f"ns::twice<{name}>")[1, 2](x, dtype(0.5))
        assert items(x) == [2.5, 4.5]


def test_a_kernel_may_have_no_parameters(dev, stand_in):
    nothing = dev.compile_source("__global__ void nothing() {}", "nothing")
    stand_in.reset_calls()
    nothing[1, 1]()
    assert stand_in.calls()["cuLaunchKernel"] == 1


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("\n__global__ void k() { oops; }", "k", r"kernel.cu\(2\).*oops"),
        (SCALE, "other", "does not define the kernel 'other'"),
        ("__device__ void k() {}", "k", "does not define the kernel 'k'"),
        (SCALE, "", "not the name of a kernel"),
        (SCALE, "scale); evil(", "not the name of a kernel"),
        (SCALE + "\0", "scale", "NUL"),
        (SCALE + "// \ud800", "scale", "not valid Unicode"),
    ],
    ids=["typo", "absent", "device", "empty", "junk", "nul", "surrogate"],
)
def test_bad_source_is_explained(dev, text, name, message):
    with pytest.raises(rc.CompileError, match=message):
        dev.compile_source(text, name)


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + SCALE, SCALE.replace("\n", "\r\n"), SCALE + "// é, and no line end"],
    ids=["mark", "crlf", "comment"],
)
def test_source_is_taken_as_editors_save_it(dev, text):
    x = dev.array([2], "f4")
    dev.compile_source(text, "scale")[1, 1](x, x, 3.0, 1)
    assert items(x) == [6]


@pytest.mark.parametrize(
    ("dtype", "scalars"), [("f8", (np.float32(1), 1)), ("f4", (1, 1)), ("f4", (1.0,))]
)
def test_arguments_of_other_types_are_refused(dev, scale, dtype, scalars):
    x = dev.zeros(1, dtype)
    with pytest.raises(
        rc.ArgumentError, match=r"\(float32\*, float32\*, float32, int32\)"
    ):
        scale[1, 1](x, x, *scalars)


def test_a_launch_beyond_the_drivers_limits_is_refused(dev, scale):
    x, text = dev.zeros(1), "__global__ void __launch_bounds__(64) k(float *x) {}"
    with pytest.raises(rc.ArgumentError, match="65,535 groups"):
        scale[(1, 65_536), 1](x, x, 1.0, 1)
    with pytest.raises(rc.ArgumentError, match="65,535 groups"):
        rc.jit(lambda n: scale[(1, n), 1](x, x, 1.0, 1))(65_536)
    with pytest.raises(rc.ArgumentError, match="64 along z"):
        scale[1, (1, 1, 65)](x, x, 1.0, 1)
    with pytest.raises(rc.ArgumentError, match="at most 64 threads"):
        dev.compile_source(text, "k")[1, 65](x)
