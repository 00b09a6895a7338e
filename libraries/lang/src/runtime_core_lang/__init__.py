"""The kernel language: the names that kernels use, usually imported as `kl`.

Its functions work only inside a function that is decorated with `@rc.kernel` or
`@rc.function`. The exceptions are `table`, `external` and `pointer`, which declare
things for kernels to use. Calling a number type such as `kl.f32` converts a value.
"""

# This package translates a Python function to IR. Each part imports only those above.
#
# Names       `_intrinsics` and `_outside` declare the functions of `kl`.
# Source      `_source` finds and parses a function, with `_syntax` and `_enclosing`.
# Values      `_values` lists what an expression can stand for. `_numbers` and
#             `_choices` do arithmetic, and `_annotations` converts as annotated.
# Control     `_flow` turns variables and jumps into SSA, and `_ladder` keeps a long
#             series of branches from nesting.
# Passes      `passes/` finishes the IR: it makes updates atomic, and adds checks.
# Calls       `_context` holds what one translation shares. `_arrays`, `_mma`, `_print`
#             and `_calls` translate the built-in functions.
# Syntax      `_expressions` and `_statements` walk the function's syntax tree.
# Kernels     `_kernel` has the decorators, and runs all these steps.
#
# A *literal* is a Python number that is known at compile time. A *helper* is a function
# with `@rc.function`. An *intrinsic* is a function that the translator knows by name.

import typing as _typing

from numpy import bool_
from numpy import float16 as f16
from numpy import float32 as f32
from numpy import float64 as f64
from numpy import int8 as i8
from numpy import int16 as i16
from numpy import int32 as i32
from numpy import int64 as i64
from numpy import uint8 as u8
from numpy import uint16 as u16
from numpy import uint32 as u32
from numpy import uint64 as u64

from runtime_core import dtypes
from runtime_core_lang._intrinsics import (
    acos,
    asin,
    atan,
    atan2,
    atomic_add,
    atomic_cas,
    atomic_exchange,
    atomic_max,
    atomic_min,
    barrier,
    bitcast,
    cast,
    ceil,
    const,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    expm1,
    find_mma,
    floor,
    fma,
    fmod,
    global_id,
    group_broadcast,
    group_id,
    group_max,
    group_min,
    group_sum,
    hypot,
    image_load,
    image_store,
    isfinite,
    isinf,
    isnan,
    lane_id,
    load,
    local,
    local_id,
    local_size,
    log,
    log1p,
    log2,
    log10,
    mma,
    mma_fill,
    mma_load,
    mma_position,
    mma_store,
    num_groups,
    pow,
    round,
    rsqrt,
    shared,
    shuffle,
    sin,
    sinh,
    sqrt,
    store,
    subgroup_id,
    subgroup_max,
    subgroup_min,
    subgroup_size,
    subgroup_sum,
    tan,
    tanh,
    trunc,
)
from runtime_core_lang._outside import external, pointer, table

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bf16
    from ml_dtypes import float8_e4m3fn as f8e4m3fn
    from ml_dtypes import float8_e4m3fnuz as f8e4m3fnuz
    from ml_dtypes import float8_e5m2 as f8e5m2
    from ml_dtypes import float8_e5m2fnuz as f8e5m2fnuz
else:  # ml_dtypes is slow to import

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        dtype = "bfloat16" if name == "bf16" else name.replace("f8", "float8_")
        return globals().setdefault(name, dtypes.BY_NAME[dtype].type)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "acos",
    "asin",
    "atan",
    "atan2",
    "atomic_add",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "barrier",
    "bf16",
    "bitcast",
    "bool_",
    "cast",
    "ceil",
    "const",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "external",
    "f8e4m3fn",
    "f8e4m3fnuz",
    "f8e5m2",
    "f8e5m2fnuz",
    "f16",
    "f32",
    "f64",
    "find_mma",
    "floor",
    "fma",
    "fmod",
    "global_id",
    "group_broadcast",
    "group_id",
    "group_max",
    "group_min",
    "group_sum",
    "hypot",
    "i8",
    "i16",
    "i32",
    "i64",
    "image_load",
    "image_store",
    "isfinite",
    "isinf",
    "isnan",
    "lane_id",
    "load",
    "local",
    "local_id",
    "local_size",
    "log",
    "log1p",
    "log2",
    "log10",
    "mma",
    "mma_fill",
    "mma_load",
    "mma_position",
    "mma_store",
    "num_groups",
    "pointer",
    "pow",
    "round",
    "rsqrt",
    "shared",
    "shuffle",
    "sin",
    "sinh",
    "sqrt",
    "store",
    "subgroup_id",
    "subgroup_max",
    "subgroup_min",
    "subgroup_size",
    "subgroup_sum",
    "table",
    "tan",
    "tanh",
    "trunc",
    "u8",
    "u16",
    "u32",
    "u64",
]
