"""The functions of the kernel language. They have a meaning only inside a kernel."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, TypeAlias

from runtime_core._errors import CompileError
from runtime_core._runtime._arguments import Const
from runtime_core._symbolic import caller

if TYPE_CHECKING:
    const: TypeAlias = Any
else:
    const = Const


class Intrinsic:
    """A function that the compiler knows by name."""

    def __init__(self, name: str, parameters: str, doc: str) -> None:
        self.name, self.parameters = name, parameters.split()
        self.__doc__ = doc

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(p, kind) for p in self.parameters])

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
