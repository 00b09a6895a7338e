"""`runtime-core inspect`: what a saved graph, or a file of IR, holds."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from runtime_core import _saved as saved
from runtime_core import ir
from runtime_core._base._errors import FormatError, printable
from runtime_core.ir._json import MAX_NBYTES

# Room for the comments that may come before a kernel.
_START_NBYTES = 1 << 20
_FIRST_SIGN = re.compile(r"^[ \t\ufeff]*([^#\s\ufeff]\w*)", re.MULTILINE)


def inspect_file(path: Path, with_ir: bool) -> str:
    """The report. Raises `FormatError` unless the whole file is intact."""
    with path.open("rb") as file:
        start, content = file.read(_START_NBYTES), None
        if not saved.is_graph(start):
            is_json = _is_json(path, start)
            if os.fstat(file.fileno()).st_size > MAX_NBYTES:
                raise FormatError(f"{path} is over the limit of {MAX_NBYTES:,} bytes")
            content = start + file.read(MAX_NBYTES)
    if content is None:
        text, kernels = saved.describe(path)
        parts = [f"{text}\n", *map(_describe, kernels if with_ir else ())]
    else:
        parts = [_describe(_read_kernel(path, content, is_json))]
    return printable("\n".join(parts), keep="\n")


def _is_json(path: Path, start: bytes) -> bool:
    """Whether a file of IR with this start is JSON or text. Raises if it is neither."""
    text = start.decode(json.detect_encoding(start), "replace")
    sign = _FIRST_SIGN.search(text.replace("\r", "\n"))
    if not sign or sign[1] not in ("{", "kernel"):
        raise FormatError(
            f"{path} is a foreign file: neither a saved graph nor IR",
            hint="give what graph.save, ir.to_json or ir.to_text wrote",
        )
    return sign[1] == "{"


def _read_kernel(path: Path, content: bytes, is_json: bool) -> ir.Kernel:
    if not is_json:
        return ir.from_text(content, file=str(path))
    try:
        return ir.from_json(content)
    except FormatError as error:
        error.message = f"{path}: {error.message}"
        raise


def _describe(kernel: ir.Kernel) -> str:
    """A kernel's text form, with a summary as a comment so that it still parses."""
    access = ir.find_access(kernel)
    reads, writes = (
        ", ".join(kernel.params[i].name or str(i) for i in sorted(own)) or "nothing"
        for own in access
    )
    count = sum(1 for _ in kernel.body.walk())
    summary = f"{count} ops; reads {reads}; writes {writes}".replace("\n", " ")
    return f"# {summary}; digest {ir.digest(kernel)[:16]}\n{ir.to_text(kernel)}"
