"""Runs one contender once: `python -m benchmarks.worker ENTRY [REPLY_FILE]`.

The runner names a file, because peers print to standard output as they please.
"""

import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.measurement import Missing


def measure(entry: str) -> dict[str, Any]:
    module_name, function_name, *arguments = entry.split(":")
    try:
        module = importlib.import_module(f"benchmarks.contenders.{module_name}")
    except ModuleNotFoundError as error:
        return {"missing": str(error)}
    try:
        measurement = getattr(module, function_name)(*arguments)
        return {"version": module.version(), "measurement": asdict(measurement)}
    except Missing as error:
        return {"missing": str(error)}


if __name__ == "__main__":
    reply = json.dumps(measure(sys.argv[1]))
    if sys.argv[2:]:
        Path(sys.argv[2]).write_text(reply)
    else:
        print(reply)
