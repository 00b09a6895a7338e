"""Runs `on_driver/` on the stand-in."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import stand_in

RUNS = {
    "all": ({}, ""),
    "no peer access": ({"peer_access": False, "seed": 1}, "card"),
}


@pytest.mark.parametrize("run", RUNS)
def test_the_drivers_tests_pass(run):
    settings, keywords = RUNS[run]
    folder = Path(__file__).with_name("on_driver")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", keywords, folder],
        env=os.environ | stand_in.environment(**settings) | {"PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    skips = re.findall(r"^SKIPPED \S+ \S+ (.*)", done.stdout, re.MULTILINE)
    assert set(skips) <= {"needs a real card"}
