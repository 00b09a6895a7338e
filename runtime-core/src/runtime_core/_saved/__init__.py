"""Saved graphs. `docs/guide/saved-graphs.md` is the format's specification.

A file has a JSON *manifest*, which describes a step, and then the bytes of the held
buffers. The manifest's table "steps" lists the variables and checks (`Step.numbers`).

`_save` writes the manifest, `_manifest` checks it, and `_file` adds the header and the
checksums. To load a file, `_load` records `_program`, which issues each saved command
as a user's code would. So a file passes through all the checks that user code does.
"""

from runtime_core._saved._describe import describe
from runtime_core._saved._file import MAGIC, is_graph
from runtime_core._saved._load import load
from runtime_core._saved._save import Interface, save

__all__ = ["MAGIC", "Interface", "describe", "is_graph", "load", "save"]
