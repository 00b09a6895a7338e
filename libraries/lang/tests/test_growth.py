"""Long and deep kernels give Python's result, and are not translated over and over."""

import numpy as np
import pytest

import runtime_core as rc
from runtime_core_lang._statements import Statements


def in_python(text, values):
    exec(text, names := {})
    names["k"](values := list(values))
    return values


def on_device(dev, text, values):
    rc.kernel_from_source(text)[1, 1](x := dev.array(values, np.int32))
    return x.numpy().tolist()


def test_nested_loops_are_translated_a_few_times_for_each_level(dev, monkeypatch):
    lines, depth, counted = ["def k(x):", " total = 0"], 12, []
    for d in range(1, depth + 1):
        pad = " " * d
        lines += [f"{pad}i{d} = 0", f"{pad}while i{d} < x[0]:", f"{pad} i{d} += 1"]
    text = "\n".join([*lines, f"{pad} total += 1", " x[1] = total"])
    translate = Statements._while
    monkeypatch.setattr(Statements, "_while", lambda *a: counted.append(translate(*a)))
    assert on_device(dev, text, [2, 0]) == [2, 2**depth]
    assert len(counted) <= depth**2


def chain(arms, skipped=None, otherwise="r = -1"):
    lines = ["def k(x):", " v, s = x[0], 3", " if v < 1: r = 5"]
    lines += [
        f" elif v <= {arm}: " + ("s = 4" if arm == skipped else f"r = {arm} * s; s = 0")
        for arm in range(1, arms)
    ]
    return "\n".join([*lines, f" else: {otherwise}", " x[0], x[1] = r, s"])


@pytest.mark.parametrize("arms", [8, 9, 16, 17, 250])
def test_a_long_chain_takes_its_first_true_arm(dev, arms):
    for v in {0, 7, 8, 9, 16, arms - 1, arms}:
        assert on_device(dev, chain(arms), [v, 0]) == in_python(chain(arms), [v, 0])


@pytest.mark.parametrize(
    "text", [chain(20, 3), chain(20, 12), chain(20, otherwise="pass")], ids=range(3)
)
def test_each_arm_of_a_long_chain_must_assign_what_is_read_later(dev, text):
    with pytest.raises(rc.CompileError, match="not assigned on every path"):
        on_device(dev, text, [0, 0])
