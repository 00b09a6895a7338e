"""Numbers whose values come later, and the arithmetic on them.

A *variable* (`Var`) is a number parameter of one recording, or it is *free*: a user
made it, and each run of a schedule gives it a value. A *trace* holds the variables of
one recording, and the *checks* that each replay makes on them before any work.
"""

from runtime_core._symbolic._functions import (
    as_size,
    call,
    cdiv,
    definition,
    maximum,
    minimum,
    require,
    split_constant,
    variable_name,
)
from runtime_core._symbolic._intervals import Bound
from runtime_core._symbolic._var import (
    Check,
    Size,
    Trace,
    Var,
    any_free,
    bounds,
    type_of,
)

__all__ = [
    "Bound",
    "Check",
    "Size",
    "Trace",
    "Var",
    "any_free",
    "as_size",
    "bounds",
    "call",
    "cdiv",
    "definition",
    "maximum",
    "minimum",
    "require",
    "split_constant",
    "type_of",
    "variable_name",
]
