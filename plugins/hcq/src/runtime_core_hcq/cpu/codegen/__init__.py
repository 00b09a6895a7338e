"""Compiles a kernel's IR to the text of an LLVM function.

The threads of one subgroup run side by side, as the *lanes* of a SIMD vector. One host
thread runs a whole group, subgroup after subgroup.

Each folder imports only those that are listed before it:

- `_analysis` finds facts about a kernel.
- `_transforms` rewrites a kernel into one that is faster or simpler to write out.
- `_emission` writes LLVM text.

`_generate` runs the three in turn.
"""

from runtime_core_hcq.cpu.codegen._emission._caller import generate_caller, source_type
from runtime_core_hcq.cpu.codegen._emission._entry import ENTRY, Generated
from runtime_core_hcq.cpu.codegen._generate import generate

__all__ = ["ENTRY", "Generated", "generate", "generate_caller", "source_type"]
