"""No input makes the server's readers crash, hang or allocate without bound."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
@pytest.mark.parametrize(("target", "runs"), [("frames", 30_000), ("ir", 30_000)])
def test_fuzzing_finds_nothing(target, runs, tmp_path):
    pytest.importorskip("atheris", reason="atheris has no build for this platform")
    flags = [f"-runs={runs}", "-seed=1", "-max_len=32768"]
    flags += ["-timeout=20", "-rss_limit_mb=1024", "-malloc_limit_mb=256"]
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), target, ".", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert f"Done {runs} runs" in done.stderr
