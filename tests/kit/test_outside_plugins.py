"""A generated plugin and the frozen one, installed together outside the checkout."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.test_install import ROOT, copy_files, new_environment, pip_install, run

FROZEN = Path(__file__).parent / "frozen"
MEMBERS = ["runtime-core", "plugins/python-emu", "tests/conformance"]
# Any undefined behaviour in the printed C then stops the case.
STRICT_CC = (
    "cc -fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
)

EXCHANGE = """
import numpy as np
import runtime_core as rc
import runtime_core.lang as kl


@rc.kernel
def double(x):
    x[kl.global_id(0)] *= 2


def there_and_back(x):
    y = x.to(rc.device("frozen"))
    double.over(y.shape)(y)
    z = y.to(x.device)
    double.over(z.shape)(z)
    return z


x = rc.device("my-chip").array(np.arange(5))
for step in (there_and_back, rc.jit(there_and_back)):
    print(step(x).device.name, step(x[1:]).numpy().tolist())
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with `venv`, which has both plugins, and the generated `project`."""
    for program, package in [("git", "git"), ("cc", "gcc")]:
        if not shutil.which(program):
            pytest.skip(f"needs system package: {package}")
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout, so there are no tracked files to copy")
    home = tmp_path_factory.mktemp("outside")
    python = new_environment(home / "venv")
    install = [*pip_install(python), "-c", ROOT / "requirements-dev.txt"]
    names = run("git", "ls-files", "-z", "libraries", *MEMBERS, cwd=ROOT).split("\0")
    source = copy_files([n for n in names if (ROOT / n).is_file()], home / "source")
    run(*install, *(source / member for member in MEMBERS), cwd=home)
    shutil.rmtree(source)
    run(python.with_name("runtime-core"), "new-plugin", "my-chip", "project", cwd=home)
    run(*install, "./project[test]", shutil.copytree(FROZEN, home / "frozen"), cwd=home)
    yield home
    shutil.rmtree(home)


def python(home, *args, **variables):
    """With no time limit, as a whole run is long. The suite limits each case."""
    done = subprocess.run(
        [home / "venv/bin/python", *args],
        cwd=home,
        env=os.environ | {"PYTHONPATH": ""} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def plugins(home, **variables):
    report = python(home, "-m", "runtime_core", "devices", "--json", **variables)
    return {plugin["name"]: plugin for plugin in json.loads(report)["plugins"]}


def test_the_frozen_plugin_has_not_changed():
    digest = hashlib.sha256((FROZEN / "frozen_plugin.py").read_bytes()).hexdigest()
    assert digest == "7114102d63ffb0f5ce0b3eba295e2a06fac134495e482a8b41a0438653d67d0d"


def test_both_are_available(home):
    found = plugins(home)
    assert found["my-chip"]["package"] == "runtime-core-my-chip 0.1.0"
    assert found["my-chip"]["status"] == found["frozen"]["status"] == "available"


def test_the_generated_plugin_is_unavailable_without_a_compiler(home):
    plugin = plugins(home, CC="no-such-cc")["my-chip"]
    assert plugin["status"] == "unavailable"
    assert "no-such-cc" in plugin["problem"]
    assert "install GCC" in plugin["hint"]


def test_they_copy_between_each_other(home):
    (home / "exchange.py").write_text(EXCHANGE)
    assert python(home, "exchange.py") == "my-chip:0 [4, 8, 12, 16]\n" * 2


@pytest.mark.parametrize("device", ["my-chip", "frozen"])
def test_a_sample_of_the_suite_passes(home, device):
    args = "conformance", device, "--sample", "0.02"
    assert f"{device}:0" in python(home, "-m", "runtime_core", *args)


@pytest.mark.long
@pytest.mark.parametrize("compiler", ["cc", STRICT_CC], ids=["plain", "sanitized"])
def test_the_generated_test_passes(home, compiler):
    assert "1 passed" in python(home, "-m", "pytest", "project", CC=compiler)


@pytest.mark.long
def test_the_frozen_plugin_is_conformant(home):
    assert "frozen:0" in python(home, "-m", "runtime_core", "conformance", "frozen")
