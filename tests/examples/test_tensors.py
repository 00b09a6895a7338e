"""The lazy tensor library, against NumPy."""

import importlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import stand_in
from numpy.testing import assert_allclose

import runtime_core as rc

FOLDER = Path(__file__).parents[2] / "examples" / "tensors"


@pytest.fixture(scope="module")
def library():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        tensor, compiler = map(importlib.import_module, ("tensor", "compiler"))
    del sys.modules["tensor"], sys.modules["compiler"]
    return SimpleNamespace(**vars(tensor) | vars(compiler))


def losses(output):
    """Ours, and NumPy's."""
    return np.array(re.findall(r"^ *\d+ +(\S+) +(\S+)$", output, re.M), float).T


def test_the_network_learns_as_it_does_in_numpy(run_example):
    ours, numpys = losses(run_example("tensors/train.py", "--device=cpu").stdout)
    assert_allclose(ours, numpys, atol=1e-4)
    assert ours[-1] < 0.1 < 1 < ours[0]


@pytest.mark.long
@pytest.mark.parametrize("device", ["emu", "cuda", "opencl", "remote"])
def test_it_trains_on_any_device_without_the_jit(run_example, serve, device):
    if device == "opencl" and not any(d.name == "opencl:0" for d in rc.devices()):
        pytest.skip("needs system package: pocl-opencl-icd")
    card = stand_in.environment() if device == "cuda" else {}
    spec = serve() if device == "remote" else device
    args = "--device", spec, "--steps=2", "--points=4", "--eager"
    ours, numpys = losses(run_example("tensors/train.py", *args, **card).stdout)
    assert len(ours) == 2
    assert_allclose(ours, numpys, atol=1e-4)


# Each is given x of shape (2, 3, 4) and y of shape (3, 1): ours, and then NumPy's.
FUNCTIONS = {
    "arithmetic": (
        lambda x, y: (-x / y - y.log()) * x.tanh() + (x * 0.5).exp(),
        lambda x, y: (-x / y - np.log(y)) * np.tanh(x) + np.exp(x * 0.5),
    ),
    "reductions": (
        lambda x, y: (x * y).max(-1).sum(0) * x.mean(),
        lambda x, y: (x * y).max(-1, keepdims=True).sum(0, keepdims=True) * x.mean(),
    ),
    "moves": (
        lambda x, y: (x.permute(2, 0, 1).reshape(8, 3) @ y).tanh(),
        lambda x, y: np.tanh(x.transpose(2, 0, 1).reshape(8, 3) @ y),
    ),
    "one unused": (lambda x, y: y * y, lambda x, y: y * y),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_match_finite_differences(library, dev, name):
    ours, numpys = FUNCTIONS[name]
    random = np.random.default_rng(1)
    arrays = [random.uniform(0.2, 1, shape) for shape in ((2, 3, 4), (3, 1))]
    inputs = [library.Tensor.of(dev.array(array, np.float32)) for array in arrays]
    output = ours(*inputs)
    slopes = library.gradients(output, inputs)
    value, *slopes = library.realize(output, *slopes, device=dev)

    assert_allclose(value.numpy(), numpys(*arrays), rtol=1e-5, atol=1e-6)
    for array, slope in zip(arrays, slopes, strict=True):
        expected, before = np.empty_like(array), numpys(*arrays).sum()
        for index in np.ndindex(array.shape):
            array[index] += 1e-7
            expected[index] = (numpys(*arrays).sum() - before) / 1e-7
            array[index] -= 1e-7
        assert_allclose(slope.numpy(), expected, rtol=1e-4, atol=1e-4)


def test_all_is_fused_but_what_would_be_computed_twice(library, dev):
    def kernels(tensor):
        return [launch.kernel.name for launch in library.schedule([tensor], dev)[0]]

    x, w = (library.Tensor.of(dev.zeros((4, 4))) for _ in range(2))
    layer = (x @ w + 1.0).tanh()
    assert kernels(x) == []
    assert kernels(layer) == ["fused_tanh"]
    assert kernels(layer * layer) == ["fused_tanh", "fused_mul"]
    assert kernels(-(layer @ w)) == ["fused_tanh", "fused_neg"]
    library.realize(layer, device=dev)
    assert kernels(layer * layer) == ["fused_mul"]
