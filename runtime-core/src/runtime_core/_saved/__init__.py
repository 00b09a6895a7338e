"""Saved graphs. `docs/guide/saved-graphs.md` is the format's specification.

`_file` frames a manifest and the held bytes, and `_manifest` checks the manifest.
`_save` writes one from a graph. `_load` records a new graph from one, by having
`_program` issue each command as a user's code would: a file is trusted no further.
"""

from runtime_core._saved._describe import describe
from runtime_core._saved._file import MAGIC, is_graph
from runtime_core._saved._load import load
from runtime_core._saved._save import Interface, save

__all__ = ["MAGIC", "Interface", "describe", "is_graph", "load", "save"]
