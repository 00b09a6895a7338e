"""`runtime-core inspect`: what a saved graph, or a file of IR, holds."""

from __future__ import annotations

import json
import re
from pathlib import Path

from runtime_core import ir
from runtime_core._errors import FormatError
from runtime_core._jit import saved

_MAX_IR_NBYTES = 256 << 20
_FIRST_SIGN = re.compile(r"^[ \t\ufeff]*([^#\s\ufeff]\w*)", re.MULTILINE)


def inspect_file(path: Path, with_ir: bool) -> str:
    """The report. Raises `FormatError` unless the whole file is intact."""
    with path.open("rb") as file:
        start = file.read(len(saved.MAGIC))
        content = None if saved.is_graph(start) else start + file.read(_MAX_IR_NBYTES)
    if content is None:
        text, kernels = saved.describe(path)
        parts = [f"{text}\n", *map(_describe, kernels if with_ir else ())]
    else:
        parts = [_describe(_read_kernel(path, content))]
    # Names come from the file, and must not steer the terminal.
    return "".join(
        c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in "\n".join(parts)
    )


def _read_kernel(path: Path, content: bytes) -> ir.Kernel:
    text = content[:_MAX_IR_NBYTES].decode(json.detect_encoding(content), "replace")
    sign = _FIRST_SIGN.search(text.replace("\r", "\n"))
    if not sign or sign[1] not in ("{", "kernel"):
        raise FormatError(
            f"{path} is a foreign file: neither a saved graph nor IR",
            hint="give what graph.save, ir.to_json or ir.to_text wrote",
        )
    if len(content) > _MAX_IR_NBYTES:
        raise FormatError(f"{path} is over the limit of {_MAX_IR_NBYTES:,} bytes")
    if sign[1] == "kernel":
        return ir.from_text(content, file=str(path))
    try:
        return ir.from_json(content)
    except FormatError as error:
        error.message = f"{path}: {error.message}"
        raise


def _describe(kernel: ir.Kernel) -> str:
    """The text form under a comment, so that it parses back."""
    access = ir.find_access(kernel)
    reads, writes = (
        ", ".join(kernel.params[i].name or str(i) for i in sorted(own)) or "nothing"
        for own in access
    )
    count = sum(1 for _ in kernel.body.walk())
    summary = f"{count} ops; reads {reads}; writes {writes}".replace("\n", " ")
    return f"# {summary}; digest {ir.digest(kernel)[:16]}\n{ir.to_text(kernel)}"
