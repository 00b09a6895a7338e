"""Runs `on_ray/` where Ray can reach nothing but loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ON_RAY = Path(__file__).with_name("on_ray")
CANNOT_ISOLATE = 77


@pytest.mark.long
@pytest.mark.ci
def test_clusters_work_on_two_ray_nodes():
    pytest_command = [sys.executable, "-m", "pytest", "-q", "--tb=short", ON_RAY]
    done = subprocess.run(
        [sys.executable, ON_RAY / "isolate.py", *pytest_command],
        # One card for Ray to count, which no machine has.
        env=os.environ | {"PYTEST_ADDOPTS": "", "CUDA_VISIBLE_DEVICES": "99"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    if done.returncode == CANNOT_ISOLATE:
        pytest.skip(done.stderr.strip())
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_ray_the_extra_is_named(run_python):
    script = "import sys; sys.modules['ray'] = None; import runtime_core_remote.ray"
    assert 'pip install "runtime-core[ray]"' in run_python(script, status=1).stderr
