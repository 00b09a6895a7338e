"""The demo, which compares its own results with NumPy's and fails if they differ."""

import numpy as np
import pytest
import stand_in
from PIL import Image


@pytest.mark.parametrize("device", ["cpu", "emu", "cuda"])
def test_the_demo_agrees_with_numpy_and_draws_two_slits(run_example, tmp_path, device):
    args = "--columns", 2, "--device", device, "--output", "new/a.png"
    card = stand_in.environment() if device == "cuda" else {}
    assert "202 kernels" in run_example("waves.py", *args, **card).stdout

    red = np.asarray(Image.open(tmp_path / "new" / "a.png").getchannel("R"))
    assert red.shape == (514, 2)
    is_lit = red[:, -1] > 200
    assert np.count_nonzero(is_lit[1:] & ~is_lit[:-1]) == 2


@pytest.mark.parametrize(
    ("option", "value"), [("--columns", 0), ("--columns", 961), ("--output", "a.txt")]
)
def test_the_demo_refuses_a_bad_option(run_example, option, value):
    assert f"{option} must" in run_example("waves.py", option, value, status=2).stderr
