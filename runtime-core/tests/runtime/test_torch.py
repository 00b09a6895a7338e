"""Sharing memory with the real torch."""

import gc

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core import ir

torch = pytest.importorskip("torch", reason="torch is not installed")

NAMES = sorted(dtype.name for dtype in ir.DTYPES)


@rc.kernel
def reverse(out, x):
    i = kl.global_id(0)
    out[i] = x[x.shape[0] - 1 - i]


@rc.kernel
def widen(out, x):
    out[kl.global_id(0)] = x[kl.global_id(0)]


@rc.kernel
def slow_double(out, x, rounds):
    i, total = kl.global_id(0), 0.0
    for _ in range(rounds):
        total = total * 0.5 + x[i]
    out[i] = total


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_goes_both_ways_without_a_copy(dev, name):
    tensor = torch.tensor([0, 1.5, 3]).to(getattr(torch, name))
    x, out, wide = rc.from_dlpack(tensor), dev.empty(3, name), dev.empty(3, np.float64)
    reverse.over(3)(out, x)
    widen.over(3)(wide, x)

    result, expected = torch.from_dlpack(out), tensor.double().tolist()
    assert (x.dtype.name, result.dtype) == (name, tensor.dtype)
    assert wide.numpy().tolist() == result.double().tolist()[::-1] == expected
    assert torch.from_dlpack(x).data_ptr() == tensor.data_ptr()
    assert torch.from_dlpack(out[1:]).data_ptr() == result[1:].data_ptr()


def test_an_export_waits_for_a_replay(dev):
    tensor = torch.ones(4096)
    step = rc.jit(lambda x: slow_double.over(x.shape)(x, x, 20_000) or x)
    x = rc.from_dlpack(tensor)
    assert torch.from_dlpack(step(step(x))).tolist() == [4] * 4096
    assert tensor.tolist() == [4] * 4096


def test_each_side_keeps_the_others_memory_alive(dev):
    buffer = rc.from_dlpack(torch.full((1000,), 7))
    tensor = torch.from_dlpack(dev.array(np.full(1000, 8)))
    gc.collect()
    torch.zeros(1000, dtype=torch.int64), dev.zeros(1000, np.int64).numpy()
    assert (set(buffer.numpy()), set(tensor.tolist())) == ({7}, {8})


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])
def test_what_cannot_be_shared_can_be_copied_as_the_hint_says(dev, name):
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, name)).T
    with pytest.raises(BufferError, match=r"device\.array"):
        rc.from_dlpack(tensor)
    buffer = dev.array(tensor)
    assert (buffer.dtype.name, buffer.numpy().tolist()) == (name, tensor.tolist())


def test_a_tensor_with_a_gradient_says_to_detach_it():
    with pytest.raises(rc.ArgumentError, match="detach"):
        rc.from_dlpack(torch.ones(2, requires_grad=True))


def test_a_tensor_in_place_of_a_buffer_says_what_to_do(dev):
    tensor = torch.ones(2)
    with pytest.raises(rc.ArgumentError, match=r"rc\.from_dlpack"):
        reverse.over(2)(dev.zeros(2), tensor)
    with pytest.raises(rc.ArgumentError, match=r"rc\.from_dlpack"):
        rc.jit(lambda x: None)(tensor)


def test_a_tensor_is_not_uploaded_in_a_recording(dev):
    tensor = torch.ones(2)
    with pytest.raises(rc.CaptureError, match="stale"):
        rc.jit(lambda: dev.array(tensor))()


@pytest.mark.parametrize("wrap", [lambda t: [t, t], lambda t: t.numpy()])
def test_a_replay_never_uploads_a_stale_tensor(dev, wrap):
    tensor = torch.ones(2)
    step = rc.jit(lambda: dev.array(wrap(tensor)))
    for value in (2, 3, 4):
        tensor.fill_(value)
        assert (step().numpy() == value).all()


@pytest.mark.parametrize("first", ["torch._dynamo", "runtime_core"])
def test_calls_inside_torch_compile_run_as_plain_python(run_python, first):
    script = f"""
import {first}
import numpy as np, runtime_core as rc, runtime_core.lang as kl

@rc.kernel
def add(x, a):
    x[kl.global_id(0)] += a

@rc.jit
def twice(x, a):
    for _ in range(int(np.sqrt(4))):
        add.over(x.shape)(x, a)

add.over(2)(rc.device("cpu").zeros(2), 1.0)
import torch

@torch.compile(backend="eager")
def step(tensor, a):
    doubled = tensor * 2
    x = rc.from_dlpack(doubled, rc.device("cpu"))
    add.over(x.shape)(x, a)
    add[1, 2](x, a)
    twice(x, a)
    return torch.from_numpy(x.numpy()) * 10 + doubled

print([step(torch.full((2,), v), v)[0].item() for v in (1.0, 2.0, 3.0)])
print(twice.stats.captures)
"""
    assert run_python(script).stdout == "[66.0, 132.0, 198.0]\n1\n"


def test_a_lazily_negated_view_is_not_shared_without_its_sign():
    view = torch.tensor([1 + 2j]).conj().imag
    with pytest.raises(rc.ArgumentError, match="resolve_neg"):
        rc.from_dlpack(view, "cpu")
    assert rc.from_dlpack(view.resolve_neg(), "cpu").numpy().tolist() == [-2]
