import textwrap

import numpy as np
import pytest

import runtime_core as rc


@pytest.fixture
def evaluate(each_dev):
    """An expression in `x`, `y` and `z` for each element, as `dtype`."""

    def run(expression, dtype, *inputs):
        names = "xyz"[: len(inputs)]
        kernel = rc.kernel_from_source(
            f"def apply(out, {', '.join(f'{name}s' for name in names)}):\n"
            "    i = kl.global_id(0)\n"
            + "".join(f"    {name} = {name}s[i]\n" for name in names)
            + f"    assert ({expression}).dtype == out.dtype\n"
            + f"    out[i] = {expression}\n"
        )
        out = each_dev.empty(len(inputs[0]), dtype)
        kernel.over(out.shape)(out, *map(each_dev.array, inputs))
        return out.numpy()

    return run


@pytest.fixture
def like_python(each_dev):
    """Check that a body computes in a kernel what it does in Python, for each `i`."""

    def check(body, helpers=""):
        indented = textwrap.indent(textwrap.dedent(body), "    ")
        text = f"{textwrap.dedent(helpers)}\n@rc.function\ndef f(i):{indented}\n"
        exec(text.replace("@rc.function", ""), names := {})
        launcher = "def k(out):\n    i = kl.global_id(0)\n    out[i] = f(i)\n"
        out = each_dev.zeros(45, np.float64)
        rc.kernel_from_source(text + launcher).over(45)(out)
        assert out.numpy().tolist() == [names["f"](i) for i in range(45)]

    return check
