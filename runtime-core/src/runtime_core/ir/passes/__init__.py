"""Passes from kernel to kernel.

The core runs `simplify` and `insert_checks` itself, and expands whatever is not in a
driver's `Capabilities.native`. A backend calls the others for what it lacks, in this
order: `expand_float_atomics`, `widen_small_floats`, `expand_math`,
`expand_collectives`, `serialize_groups`.
"""

import importlib as _importlib
import typing as _typing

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
    "expand_collectives": "_collectives",
    "expand_float_atomics": "_atomics",
    "expand_math": "_math",
    "serialize_groups": "_serialize",
    "split_checks": "_split",
    "widen_small_floats": "_small_floats",
}

if _typing.TYPE_CHECKING:
    from runtime_core.ir.passes._atomics import expand_float_atomics
    from runtime_core.ir.passes._collectives import expand_collectives
    from runtime_core.ir.passes._math import expand_math
    from runtime_core.ir.passes._serialize import serialize_groups
    from runtime_core.ir.passes._small_floats import widen_small_floats
    from runtime_core.ir.passes._split import split_checks
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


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
