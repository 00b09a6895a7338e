"""Fixtures for the tests of every package."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

import runtime_core as rc

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keep the user's settings out of the tests, and the tests out of their cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("RUNTIME_CORE_")]:
            patch.delenv(name)
        patch.setenv("RUNTIME_CORE_CACHE", str(tmp_path_factory.mktemp("cache")))
        # A card would become the default device. `make gpu-check` is what uses one.
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        # Hundreds of new processes would each compile our sources again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # In each of them, OpenBLAS's threads would spin for about 0.15 s at import.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        # A shell's background job ignores Ctrl-C, which some tests wait for.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        yield


@pytest.fixture(scope="session")
def dev(_own_environment):
    return rc.device("cpu")


@pytest.fixture(
    scope="session", params=["cpu", "cpu?target=avx2", "cpu?target=sse2", "emu"]
)
def each_dev(request, _own_environment):
    """Every way that we have of running a kernel."""
    try:
        return rc.device(request.param)
    except rc.DeviceUnavailable as error:
        pytest.skip(error.message)


@pytest.fixture
def run_python(tmp_path):
    """Run a script in a new process, with more environment variables."""

    def run(script, *args, status=0, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script), encoding="utf-8")
        done = subprocess.run(
            [sys.executable, path, *args],
            env=os.environ | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
