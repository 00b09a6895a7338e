"""A random kernel computes the same bits as on the emulator."""

import numpy as np
import pytest

import runtime_core as rc
from runtime_core_conformance.cases.differential import seeds
from runtime_core_conformance.cases.differential.kernels import GROUPS, Program
from runtime_core_conformance.cases.differential.shrink import shrink


def outcome(dev, program, text):
    """Run a kernel, and return the contents of its buffers, or its fault."""
    *arrays, n = program.arguments()
    buffers = [dev.array(array) for array in arrays]
    rc.kernel_from_source(text, "kernel")[GROUPS, program.block](*buffers, n)
    try:
        return [buffer.numpy() for buffer in buffers]
    except rc.KernelFault as fault:
        return fault


def _is_of_index(fault):
    return fault.index is not None or "arithmetic of an index" in fault.message


def reference(dev, program, text):
    """The `outcome` on the emulator. Any fault but a bad index is raised."""
    width = dev.capabilities.subgroup_size
    emu = rc.device(f"emu:1?subgroup_size={width}&step_limit=20000")
    result = outcome(emu, program, text)
    if isinstance(result, rc.KernelFault) and not _is_of_index(result):
        raise result
    return result


def difference(dev, program, text, expected):
    try:
        actual = outcome(dev, program, text)
    except rc.CompileError as error:
        return f"the kernel does not compile: {error}"
    faults = [isinstance(result, rc.KernelFault) for result in (actual, expected)]
    if any(faults):
        return (
            None
            if all(faults)
            else f"only the device faults: {actual}"
            if faults[0]
            else f"only the emulator faults: {expected}"
        )
    for name, got, wanted in zip(program.buffers, actual, expected, strict=True):
        bits = f"u{got.itemsize}"
        differs = (got.view(bits) != wanted.view(bits)) & ~(
            np.isnan(got) & np.isnan(wanted)
        )
        for index in np.argwhere(differs).tolist():
            return (
                f"{name}{index} is {got[*index]}, but {wanted[*index]} on the emulator"
            )
    return None


@pytest.mark.parametrize("seed", seeds(40))
def test_a_random_kernel_computes_what_the_emulator_does(dev, seed):
    capabilities = dev.capabilities
    floats = ["f32", "f32", "f16", "bf16", "f8e4m3fn"]
    floats += ["f64"] * (np.dtype("f8") in capabilities.dtypes)
    floats *= capabilities.subnormals and capabilities.exact_division
    program = Program(seed, capabilities.subgroup_size, floats)

    def still_differs(text):
        try:
            expected = reference(dev, program, text)
        except rc.Error:  # shrinking has made the kernel invalid
            return None
        return difference(dev, program, text, expected)

    if first := difference(
        dev, program, program.text, reference(dev, program, program.text)
    ):
        small = shrink(program.text, still_differs)
        launch = (
            f"kernel[{GROUPS}, {program.block}], with n = {program.arguments()[-1]}"
        )
        pytest.fail(f"{still_differs(small) or first}\nin {launch}:\n\n{small}", False)
