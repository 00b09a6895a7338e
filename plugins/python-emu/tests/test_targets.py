import json
from pathlib import Path

import numpy as np
import pytest

import runtime_core as rc

VENDOR_TABLES = Path(__file__).parents[4] / "shared" / "reference" / "mma-layouts.json"


def capabilities(target):
    return rc.device(f"emu?target={target}").capabilities


@pytest.mark.skipif(not VENDOR_TABLES.exists(), reason="the vendors' tables are absent")
def test_the_formulas_give_the_vendors_layouts_and_no_others():
    tables = json.loads(VENDOR_TABLES.read_text(encoding="utf-8"))
    assert len(tables) == 31
    for target in {target for table in tables for target in table["targets"]}:
        own = [table for table in tables if target in table["targets"]]
        assert len(capabilities(target).mmas) == len(own)
        for table in own:
            op = capabilities(target).find_mma(
                table["dtype_in"].replace("tf32", "float32"),
                table["dtype_acc"],
                shape=[table[length] for length in "mnk"],
                tf32=table["dtype_in"] == "tf32",
            )
            assert capabilities(target).subgroup_size == table["lanes"]
            for name in "abc":
                layout = getattr(op, name)
                assert table[name] == [
                    [list(layout.cell(lane, i)) for i in range(layout.length)]
                    for lane in range(layout.lanes)
                ], (table["name"], name)


@pytest.mark.parametrize(
    ("target", "width", "shared_kib"),
    [("sm_75", 32, 64), ("sm_80", 32, 163), ("gfx942", 64, 64), ("metal", 32, 32)],
)
def test_a_target_sets_the_width_and_the_limits(target, width, shared_kib):
    kernel = rc.kernel_from_source(
        "def k(out, n: kl.const):\n    kl.shared(n, kl.u8)[kl.local_id(0)] = 0\n"
        "    kl.atomic_max(out, 0, kl.subgroup_sum(1))"
    )
    out = rc.device(f"emu?target={target}").zeros(1, np.int32)
    kernel[1, 128](out, shared_kib << 10)
    assert out.numpy()[0] == width
    with pytest.raises(rc.CompileError, match="bytes of shared memory"):
        kernel[1, 128](out, (shared_kib << 10) + 1)


def test_metal_has_no_float64():
    kernel = rc.kernel_from_source("def k(a):\n    a[0] = kl.f64(a[0]) / 3")
    with pytest.raises(rc.CompileError, match="cannot compute in float64"):
        kernel[1, 1](rc.device("emu?target=metal").zeros(1, np.float32))


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ("target=sm_10", "sm_75, sm_80"),
        ("sanitize=maybe", "on or off"),
        ("step_limit=0", "positive integer"),
        ("step_limit=1e6", "positive integer"),
        ("subgroup_size=3", "1, 2, 4"),
        ("subgroup_size=8&target=metal", "generic target only"),
        ("colour=red", "the options are"),
    ],
)
def test_a_bad_option_is_refused_with_the_choices(options, hint):
    with pytest.raises(rc.ArgumentError, match=hint):
        rc.device(f"emu?{options}")


def test_the_emulator_is_not_the_default_beside_cpu():
    assert rc.device().name == "cpu:0"


def test_a_target_with_small_floats_opens_in_a_fresh_process(run_python):
    script = """
        import runtime_core as rc

        mmas = rc.device("emu?target=sm_80").capabilities.mmas
        assert "bfloat16" in [mma.dtype.name for mma in mmas]
    """
    run_python(script)
