"""Runs the GPT-2 example in a child process, as a user runs it.

This module imports little, because Linux counts a parent's memory in its child's peak.
"""

import json
import os
import subprocess
import sys

from benchmarks.harness.measurement import (
    Measurement,
    peak_rss_bytes,
)
from benchmarks.models.workloads import (
    EXAMPLE,
    GPT2_MODEL,
    GPT2_PROMPT,
    GPT2_TOKENS,
)


def gpt2(device: str = "cpu", weights: str = "float32") -> Measurement:
    command = [
        sys.executable,
        str(EXAMPLE / "generate.py"),
        "--json",
        "--device",
        device,
    ]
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
        value=1 / report["tokens_per_s"],
        tokens=report["token_ids"],
        peak_rss_bytes=peak_rss_bytes(usage),
    )
