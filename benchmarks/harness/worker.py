"""Runs one turn: `python -m benchmarks.harness.worker ENTRY [REPLY_FILE]`.

The runner asks for the reply in a file, because some peers print to standard output.
"""

import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.harness.measurement import Missing


def measure(entry: str) -> dict[str, Any]:
    module_name, function_name, *arguments = entry.split(":")
    try:
        module = importlib.import_module(f"benchmarks.{module_name}")
        # This comes first, as it raises for a library that is not installed.
        version = module.version() if hasattr(module, "version") else ""
    except (ModuleNotFoundError, Missing) as error:
        return {"missing": str(error)}
    try:
        measurement = getattr(module, function_name)(*arguments)
    except Missing as error:
        return {"missing": str(error)}
    return {"version": version, "measurement": asdict(measurement)}


if __name__ == "__main__":
    reply = json.dumps(measure(sys.argv[1]))
    if sys.argv[2:]:
        Path(sys.argv[2]).write_text(reply)
    else:
        print(reply)
