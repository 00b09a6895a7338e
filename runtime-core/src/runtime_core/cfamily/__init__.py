"""Kernels as source text in C and its relatives. See `docs/plugins/interface.md`.

The printer keeps the kernel semantics and avoids undefined behaviour. A `Dialect`
supplies the few spellings in which the languages differ.
"""

from runtime_core.cfamily._arguments import argument_packer, count_words
from runtime_core.cfamily._c import C
from runtime_core.cfamily._dialect import Dialect
from runtime_core.cfamily._printer import Source, to_source

__all__ = ["C", "Dialect", "Source", "argument_packer", "count_words", "to_source"]
