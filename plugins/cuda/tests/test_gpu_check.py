"""`make gpu-check`, without a card."""

import os
import re
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from pathlib import Path

import pytest
import stand_in
from gpu_check._checks import Check

TESTS = Path(__file__).parent


def gpu_check(python, tmp_path, *args, **variables):
    done = subprocess.run(
        [python, "-m", "gpu_check", f"--report={tmp_path}/report.md", *args],
        cwd=TESTS,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    report = tmp_path / "report.md"
    return done, report.read_text("utf-8") if report.exists() else None


@pytest.fixture
def bare_python(tmp_path):
    """A Python that has third-party packages, but nothing of this project."""
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "runtime_core" not in entry.name:
            (site / entry.name).symlink_to(entry)
    return tmp_path / "venv/bin/python"


def test_with_no_card_it_fails_at_once_and_says_why(bare_python, tmp_path):
    done, report = gpu_check(bare_python, tmp_path, **stand_in.environment(devices=0))
    assert done.returncode == 1
    assert "finds no card" in done.stderr
    assert "| The device | FAILED |" in report
    assert "Conformance:" not in report


def test_a_missing_package_is_named_and_then_taken_from_its_wheel(
    bare_python, tmp_path
):
    link = next(tmp_path.glob("venv/lib/*/site-packages/pluggy"))
    package, wheels = link.resolve(), f"--wheels={tmp_path}"
    link.unlink()
    done, _ = gpu_check(bare_python, tmp_path, wheels)
    assert "lacks pluggy; run `make gpu-wheels`" in done.stderr

    with zipfile.ZipFile(tmp_path / "pluggy-1-py3-none-any.whl", "w") as wheel:
        for path in package.glob("*.py"):
            wheel.write(path, path.relative_to(package.parent))
    done, _ = gpu_check(
        bare_python, tmp_path, wheels, **stand_in.environment(devices=0)
    )
    assert "finds no card" in done.stderr


@pytest.mark.parametrize(
    ("command", "limit_s", "verdict"),
    [
        ([sys.executable, "-c", "pass"], 60, "passed"),
        ([sys.executable, "-c", "print('| MISSED |')"], 60, "missed its target"),
        ([sys.executable, "-c", "1 / 0"], 60, "FAILED"),
        ([sys.executable, "-c", "import signal; signal.pause()"], 0.2, "OUT OF TIME"),
        (["no such program"], 60, "not run"),
    ],
)
def test_a_check_is_judged_by_its_status_and_deadline(command, limit_s, verdict):
    assert Check("", command).run({}, time.monotonic() + limit_s).verdict == verdict


@pytest.mark.long
def test_the_rehearsal_passes_on_the_stand_in(bare_python, tmp_path):
    card = stand_in.environment() | {"REHEARSAL": "1"}
    args = "--sample=0.1", "--limit=3000"
    done, report = gpu_check(bare_python, tmp_path, *args, **card)
    assert done.returncode == 0, report
    assert len(re.findall(r"\| Conformance: \w+ \| passed", report)) == 12
    assert len(re.findall(r"\| cuda: ", report)) == 7
