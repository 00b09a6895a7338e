"""The suite on the project's own devices, which list no known failures."""

import pytest

import runtime_core as rc

TARGETS = [
    "cpu?target=avx2",
    "cpu?target=sse2",
    "emu?target=gfx942",
    "emu?target=metal",
]


def verdict(conformance, spec, *args, **variables):
    try:
        name = rc.device(spec).name
    except rc.DeviceUnavailable as error:
        lacks_driver = spec == "opencl"
        pytest.skip(
            "needs system package: pocl-opencl-icd" if lacks_driver else error.message
        )
    report = conformance(spec, *args, **variables)[1][name]
    assert {case["outcome"] for case in report["cases"]} <= {"passed", "skipped"}
    return report["verdict"]


def test_cpu_is_conformant(conformance):
    assert verdict(conformance, "cpu") == "conformant"


# Cases share kernels, so a sample saves few compilations, and those are what costs.
@pytest.mark.parametrize(("spec", "share"), [("emu", "0.2"), ("opencl", "0.015")])
def test_another_device_passes_a_sample(conformance, spec, share):
    assert verdict(conformance, spec, "--sample", share).startswith("passed")


@pytest.mark.long
@pytest.mark.parametrize("spec", ["emu", "opencl", *TARGETS])
def test_another_device_is_conformant(conformance, spec):
    assert verdict(conformance, spec) == "conformant"


@pytest.mark.long
def test_twenty_thousand_random_kernels_and_steps_on_cpu(conformance):
    many = {"RUNTIME_CORE_CONFORMANCE_SEEDS": "20000"}
    assert verdict(conformance, "cpu", "--area", "differential", **many).startswith(
        "passed"
    )
