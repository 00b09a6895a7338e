"""Passes from kernel to kernel.

The core runs `simplify` and `insert_checks` itself, and expands whatever is not in a
driver's `Capabilities.native`. A backend calls the others for what it lacks, in this
order: `expand_float_atomics`, `widen_small_floats`, `expand_math`,
`expand_collectives`, `serialize_groups`.
"""

import typing as _typing

from runtime_core._base import _names
from runtime_core.ir.passes._accesses import expand_tables, expand_vectors, expand_views
from runtime_core.ir.passes._checks import insert_checks, open_loops
from runtime_core.ir.passes._mma import expand_mma
from runtime_core.ir.passes._record import (
    RECORD_LENGTH,
    Site,
    expand_faults,
    write_fault,
)
from runtime_core.ir.passes._simplify import simplify

# A backend's passes are not needed for a kernel that is in the cache.
_LAZY = {
    "runtime_core.ir.passes._atomics": ("expand_float_atomics",),
    "runtime_core.ir.passes._collectives": ("expand_collectives",),
    "runtime_core.ir.passes._math": ("expand_math",),
    "runtime_core.ir.passes._serialize": ("serialize_groups",),
    "runtime_core.ir.passes._small_floats": ("widen_small_floats",),
    "runtime_core.ir.passes._split": ("split_checks",),
}

if _typing.TYPE_CHECKING:
    from runtime_core.ir.passes._atomics import expand_float_atomics
    from runtime_core.ir.passes._collectives import expand_collectives
    from runtime_core.ir.passes._math import expand_math
    from runtime_core.ir.passes._serialize import serialize_groups
    from runtime_core.ir.passes._small_floats import widen_small_floats
    from runtime_core.ir.passes._split import split_checks
else:
    __getattr__, __dir__ = _names.lazy_names(__name__, _LAZY)

__all__ = [
    "RECORD_LENGTH",
    "Site",
    "expand_collectives",
    "expand_faults",
    "expand_float_atomics",
    "expand_math",
    "expand_mma",
    "expand_tables",
    "expand_vectors",
    "expand_views",
    "insert_checks",
    "open_loops",
    "serialize_groups",
    "simplify",
    "split_checks",
    "widen_small_floats",
    "write_fault",
]
