import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from runtime_core_remote._local import local_server

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def serve():
    """Gives the spec of `cpu` on a new server with these flags."""
    with ExitStack() as servers:
        yield (
            lambda *flags: (
                servers.enter_context(local_server("--device=cpu", *flags)).url
            )
        )


@pytest.fixture
def run_example(tmp_path):
    """Run an example as a user does, but without the network."""

    def run(script, *args, status=0, **variables):
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "PYTHONUTF8": "1"}
        done = subprocess.run(
            [sys.executable, EXAMPLES / script, *map(str, args)],
            env=os.environ | offline | variables,
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
