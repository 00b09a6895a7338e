"""What a kernel language needs from the core. `docs/project/architecture.md` has more.

A front end subclasses `Kernel`. It gives the kernel's `Parameter`s, and answers each
`Request` with IR that it passes to `compile_kernel`, and with a `Guard` for each
constant that it has read. The core matches the arguments and keeps the results.
"""

from runtime_core._api._buffer import Kind, host_array
from runtime_core._base._cached import cached_property
from runtime_core._base._caller import caller
from runtime_core._base._errors import Inlined, calls_to
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._base._guard import (
    ATTRIBUTE,
    CELL,
    ITEM,
    ITEMS,
    MISSING,
    NAME,
    Guard,
    is_trusted,
    same,
)
from runtime_core._base._names import travels_by_value
from runtime_core._base._notebooks import Reloadable, timed_cell
from runtime_core._commands._commands import CompiledKernel
from runtime_core._launch._compile import compile_kernel
from runtime_core._launch._foreign import IrKernel
from runtime_core._launch._kernel import Kernel, Request
from runtime_core._launch._parameters import (
    NUMBER_ANNOTATIONS,
    Const,
    Constant,
    NoNumber,
    Parameter,
    default_float,
)

__all__ = [
    "ATTRIBUTE",
    "CELL",
    "ITEM",
    "ITEMS",
    "MISSING",
    "NAME",
    "NUMBER_ANNOTATIONS",
    "CompiledKernel",
    "Const",
    "Constant",
    "Guard",
    "Inlined",
    "IrKernel",
    "Kernel",
    "Kind",
    "NoNumber",
    "Parameter",
    "Reloadable",
    "Request",
    "cached_property",
    "caller",
    "calls_to",
    "compile_kernel",
    "default_float",
    "host_array",
    "is_trusted",
    "keeping_subnormals",
    "same",
    "timed_cell",
    "travels_by_value",
]
