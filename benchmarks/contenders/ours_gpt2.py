"""The GPT-2 example, run as a user runs it.

This process must stay small: Linux starts a child's peak memory at its parent's.
"""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.measurement import Measurement
from benchmarks.workloads import GPT2_MODEL, GPT2_PROMPT, GPT2_TOKENS

SCRIPT = Path(__file__).resolve().parents[2] / "examples" / "gpt2" / "generate.py"
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def version() -> str:
    return importlib.metadata.version("runtime-core")


def gpt2(device: str = "cpu", weights: str = "float32") -> Measurement:
    command = [sys.executable, str(SCRIPT), "--json", "--device", device]
    command += ["--model", GPT2_MODEL, "--prompt", GPT2_PROMPT]
    command += ["--tokens", str(GPT2_TOKENS), "--weights", weights]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    report = json.loads(output)
    return Measurement(
        seconds=1 / report["tokens_per_s"],
        tokens=report["token_ids"],
        peak_rss_bytes=usage.ru_maxrss * BYTES_PER_RSS_UNIT,
    )
