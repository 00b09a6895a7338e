"""Runs one contender once: `python -m benchmarks.worker MODULE:FUNCTION REPLY_FILE`.

The reply goes to a file because peers print to standard output as they please.
"""

import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.measurement import Missing


def measure(entry: str) -> dict[str, Any]:
    module_name, function_name = entry.split(":")
    try:
        module = importlib.import_module(f"benchmarks.contenders.{module_name}")
    except ModuleNotFoundError as error:
        return {"missing": str(error)}
    try:
        measurement = getattr(module, function_name)()
    except Missing as error:
        return {"missing": str(error)}
    return {"version": module.version(), "measurement": asdict(measurement)}


if __name__ == "__main__":
    entry, reply_file = sys.argv[1:]
    Path(reply_file).write_text(json.dumps(measure(entry)))
