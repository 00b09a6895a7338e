"""The functions of the kernel language. They have a meaning only inside a kernel."""

from __future__ import annotations

from ast import literal_eval
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, TypeAlias

from runtime_core import CompileError
from runtime_core.frontend import Const, cached_property, caller

if TYPE_CHECKING:
    const: TypeAlias = Any
else:
    const = Const


class Intrinsic:
    """A function that the compiler knows by name.

    `parameters` are separated by spaces, and may have literal defaults, as in "a b=0".
    """

    def __init__(self, name: str, parameters: str, doc: str) -> None:
        self.name, self._parameters = name, parameters
        self.__doc__ = doc

    @cached_property
    def __signature__(self) -> Signature:
        return Signature(
            [
                Parameter(
                    name,
                    Parameter.POSITIONAL_OR_KEYWORD,
                    default=literal_eval(default) if default else Parameter.empty,
                )
                for name, _, default in (
                    p.partition("=") for p in self._parameters.split()
                )
            ]
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise CompileError(
            f"kl.{self.name}() works only inside a kernel",
            at=caller(),
            hint="decorate the function with @rc.kernel, or a helper with @rc.function",
        )

    def __repr__(self) -> str:
        return f"kl.{self.name}"


global_id = Intrinsic("global_id", "d", "The thread's place in the whole launch.")
local_id = Intrinsic("local_id", "d", "The thread's place in its group.")
group_id = Intrinsic("group_id", "d", "The group's place in the grid.")
local_size = Intrinsic("local_size", "d", "The block's length, a constant.")
num_groups = Intrinsic("num_groups", "d", "The grid's length.")
lane_id = Intrinsic("lane_id", "", "The thread's place in its subgroup.")
subgroup_id = Intrinsic("subgroup_id", "", "The subgroup's place in its group.")
subgroup_size = Intrinsic("subgroup_size", "", "The lanes of a full subgroup.")

shared = Intrinsic("shared", "shape dtype", "An array that the group shares.")
local = Intrinsic("local", "shape dtype", "An array of the thread's own.")
barrier = Intrinsic("barrier", "", "Wait for the group, and order its accesses.")

load = Intrinsic(
    "load",
    "array index width=None gate=True default=0",
    "An element, or a tuple of `width` consecutive ones; `default` if not `gate`.",
)
store = Intrinsic(
    "store",
    "array index value gate=True",
    "Write an element, or a tuple of consecutive ones, if `gate` holds.",
)
image_load = Intrinsic(
    "image_load", "image index", "The 4 channels at (row, column); zeros outside."
)
image_store = Intrinsic(
    "image_store", "image index channels", "Write the 4 channels at (row, column)."
)

_UPDATE = "array index v"
atomic_add = Intrinsic("atomic_add", _UPDATE, "Add `v`; return the old value.")
atomic_min = Intrinsic("atomic_min", _UPDATE, "Lower to `v`; return the old value.")
atomic_max = Intrinsic("atomic_max", _UPDATE, "Raise to `v`; return the old value.")
atomic_exchange = Intrinsic("atomic_exchange", _UPDATE, "Store; return the old value.")
atomic_cas = Intrinsic(
    "atomic_cas",
    "array index expected new",
    "Store `new` if the element has the bits of `expected`; return the old value.",
)

subgroup_sum = Intrinsic("subgroup_sum", "v", "The sum over the subgroup.")
subgroup_min = Intrinsic("subgroup_min", "v", "The minimum over the subgroup.")
subgroup_max = Intrinsic("subgroup_max", "v", "The maximum over the subgroup.")
shuffle = Intrinsic("shuffle", "v lane", "`v` of another lane of the subgroup.")
group_sum = Intrinsic("group_sum", "v", "The sum over the group.")
group_min = Intrinsic("group_min", "v", "The minimum over the group.")
group_max = Intrinsic("group_max", "v", "The maximum over the group.")
group_broadcast = Intrinsic("group_broadcast", "v", "`v` of the group's first thread.")

find_mma = Intrinsic(
    "find_mma",
    "dtype accumulator='float32' shape=None tf32=False",
    "The device's best matrix instruction for these types, which has `m`, `n` and `k`.",
)
mma = Intrinsic("mma", "op a b c", "This lane's fragment of `a @ b + c`.")
mma_fill = Intrinsic("mma_fill", "op value", "An accumulator full of one value.")
mma_load = Intrinsic(
    "mma_load",
    "op operand array index transpose=False",
    'The fragment "a", "b" or "c" of the tile at `index`; zeros outside the array.',
)
mma_store = Intrinsic(
    "mma_store",
    "op array index fragment transpose=False",
    "Write an accumulator to the tile at `index`, as far as the array reaches.",
)
mma_position = Intrinsic(
    "mma_position", "op operand i", "The (row, column) of a fragment's element `i`."
)

cast = Intrinsic("cast", "x dtype", "Convert a number.")
bitcast = Intrinsic("bitcast", "x dtype", "The same bits as another type.")

fma = Intrinsic("fma", "x y z", "`x * y + z`, rounded once.")
sqrt = Intrinsic("sqrt", "x", "The square root.")
rsqrt = Intrinsic("rsqrt", "x", "`1 / sqrt(x)`.")
exp = Intrinsic("exp", "x", "`e ** x`.")
exp2 = Intrinsic("exp2", "x", "`2 ** x`.")
expm1 = Intrinsic("expm1", "x", "`exp(x) - 1`, accurate near 0.")
log = Intrinsic("log", "x", "The natural logarithm.")
log2 = Intrinsic("log2", "x", "The logarithm to base 2.")
log10 = Intrinsic("log10", "x", "The logarithm to base 10.")
log1p = Intrinsic("log1p", "x", "`log(1 + x)`, accurate near 0.")
pow = Intrinsic("pow", "x y", "`x ** y`, in floats.")
sin = Intrinsic("sin", "x", "The sine.")
cos = Intrinsic("cos", "x", "The cosine.")
tan = Intrinsic("tan", "x", "The tangent.")
asin = Intrinsic("asin", "x", "The inverse sine.")
acos = Intrinsic("acos", "x", "The inverse cosine.")
atan = Intrinsic("atan", "x", "The inverse tangent.")
atan2 = Intrinsic("atan2", "y x", "The angle of the point (x, y).")
sinh = Intrinsic("sinh", "x", "The hyperbolic sine.")
cosh = Intrinsic("cosh", "x", "The hyperbolic cosine.")
tanh = Intrinsic("tanh", "x", "The hyperbolic tangent.")
erf = Intrinsic("erf", "x", "The error function.")
hypot = Intrinsic("hypot", "x y", "`sqrt(x * x + y * y)`, without overflow.")
fmod = Intrinsic("fmod", "x y", "The remainder that has the sign of `x`.")
copysign = Intrinsic("copysign", "x y", "`x` with the sign of `y`.")
floor = Intrinsic("floor", "x", "Round down.")
ceil = Intrinsic("ceil", "x", "Round up.")
trunc = Intrinsic("trunc", "x", "Round towards zero.")
round = Intrinsic("round", "x", "Round to nearest, ties to even.")
isnan = Intrinsic("isnan", "x", "Whether `x` is NaN.")
isinf = Intrinsic("isinf", "x", "Whether `x` is infinite.")
isfinite = Intrinsic("isfinite", "x", "Whether `x` is neither NaN nor infinite.")
