"""The front end, the passes and the code generators, against Python itself."""

import numpy as np
import pytest

import runtime_core as rc
from runtime_core import ir
from runtime_core.ir import passes
from runtime_core_conformance.cases.differential.kernels import GROUPS, Program
from tests.random_kernels import model


@pytest.fixture(autouse=True)
def _verify_checked_kernels(monkeypatch):
    insert_checks = passes.insert_checks

    def verified(kernel):
        lowered, sites = insert_checks(kernel)
        ir.verify(lowered)
        return lowered, sites

    monkeypatch.setattr(passes, "insert_checks", verified)


def check(dev, seed):
    width = dev.capabilities.subgroup_size
    program = Program(seed, width)
    *arrays, n = program.arguments()
    buffers = [dev.array(array) for array in arrays]
    rc.kernel_from_source(program.text)[GROUPS, program.block](*buffers, n)
    try:
        model.run(program.text, GROUPS, program.block, width, *arrays, n)
    except model.OutOfRange:
        with pytest.raises(rc.KernelFault):
            dev.synchronize()
        return
    for buffer, expected in zip(buffers, arrays, strict=True):
        np.testing.assert_array_equal(buffer.numpy(), expected, program.text)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_kernel_computes_what_python_does(each_dev, seed):
    check(each_dev, seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(40, 1000))
def test_many_random_kernels_compute_what_python_does(each_dev, seed):
    check(each_dev, seed)
