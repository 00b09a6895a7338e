"""Each test runs in a new process: a process has one driver, and errors stick."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import stand_in


@pytest.fixture(scope="package")
def _forker():
    stand_in.environment()  # skips here if it cannot be built
    environment = {k: v for k, v in os.environ.items() if not k.startswith("STAND_IN_")}
    with subprocess.Popen(
        [sys.executable, "-m", "stand_in.tests.forker"],
        cwd=Path(__file__).parents[2],
        env=environment | {"OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        yield process


@pytest.fixture(autouse=True)
def _has_forker(_forker):
    pass


def pytest_pyfunc_call(pyfuncitem):
    forker = pyfuncitem.funcargs["_forker"]
    arguments = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    pickle.dump(
        (pyfuncitem.path.stem, pyfuncitem.originalname, arguments), forker.stdin
    )
    forker.stdin.flush()
    status, output = pickle.load(forker.stdout)
    if status:
        pytest.fail(f"exit status {status}\n{output}", pytrace=False)
    return True
