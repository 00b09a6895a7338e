"""IR to LLVM IR, with one subgroup in each SIMD vector.

`_prepare` runs the passes, and chooses how threads get their lanes (`_packing`,
`_merge`, `_interchange`). `_strides` finds the values that need no vector.

`_function` writes LLVM text, and `_entry` the loop over groups. `_group` cuts a kernel
at its barriers into loops over subgroups, whose bodies `_subgroup` writes with masks.
`_loops` and `_ragged` write its loops. `_arithmetic`, `_division`, `_memory`,
`_atomics` and `_collectives` write single ops, and `_prefetch` hints for the caches.
"""

from runtime_core_hcq.cpu.codegen._caller import generate_caller, source_type
from runtime_core_hcq.cpu.codegen._entry import ENTRY, Generated
from runtime_core_hcq.cpu.codegen._generate import generate

__all__ = ["ENTRY", "Generated", "generate", "generate_caller", "source_type"]
