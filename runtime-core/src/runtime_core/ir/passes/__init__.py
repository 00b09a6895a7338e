"""Passes from kernel to kernel.

The core runs `simplify`, `insert_checks` and `expand_faults` itself. A backend calls
the others for what it lacks, in this order: `expand_float_atomics`,
`widen_small_floats`, `expand_math`.
"""

from runtime_core.ir.passes._atomics import expand_float_atomics
from runtime_core.ir.passes._checks import insert_checks
from runtime_core.ir.passes._faults import RECORD_LENGTH, Site, expand_faults
from runtime_core.ir.passes._math import expand_math
from runtime_core.ir.passes._simplify import simplify
from runtime_core.ir.passes._small_floats import widen_small_floats

__all__ = [
    "RECORD_LENGTH",
    "Site",
    "expand_faults",
    "expand_float_atomics",
    "expand_math",
    "insert_checks",
    "simplify",
    "widen_small_floats",
]
