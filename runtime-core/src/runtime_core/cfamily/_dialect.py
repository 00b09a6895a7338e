"""What one language of the C family spells in its own way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from runtime_core import ir
from runtime_core.cfamily._lower import lower


class Dialect(ABC):
    """A language's spellings. The printer writes all that the languages share.

    The compiler must take GNU's `may_alias`, `packed` and `aligned` attributes, and
    the target must be little-endian. Small floats are held as their bits, in `u8` and
    `u16`. Every expression that a method is given can stand beside any operator.

    Attributes:
        subgroup_size: With more than 1, `statement` must print subgroup collectives.
        math_functions: Those of `ir.MATH_FUNCTIONS` for which `function` gives a name,
            and which meet the limits of the semantics. The rest are expanded.
        float16_casts: Whether `statement` prints casts between float16 and float32.
        helper: What precedes the definition of a helper function.
        barrier: The statement that waits for the group and orders its accesses.
        unroll: A line that goes before a short loop of known length.
    """

    subgroup_size: int = 1
    math_functions: frozenset[str] = frozenset()
    float16_casts: bool = False
    helper: str = "static inline"
    barrier: str = ""
    unroll: str = ""

    @abstractmethod
    def preamble(self, kernel: ir.Kernel) -> str:
        """The first lines.

        They define `bool`, `uintptr_t`, `i8` to `i64`, `u8` to `u64`, `f32` and `f64`.
        Unless `kernel.fast_math`, they or the compiler's options forbid contraction.
        It is called after the body is printed, so it can define what that has used.
        """

    @abstractmethod
    def entry(self, kernel: ir.Kernel, name: str, body: str) -> str:
        """The function `name`, given the indented statements of one thread."""

    @abstractmethod
    def position(self, code: str, axis: int) -> str:
        """`local_id`, `group_id` or `num_groups`, in any integer type."""

    @abstractmethod
    def declare(self, array: ir.Array, element: str, name: str, length: int) -> str:
        """The declaration of a shared or local array or a table, as `length` elements.

        It is aligned to 8 bytes. The printer adds a table's values, and the semicolon.
        """

    @abstractmethod
    def atomic(
        self, code: str, dtype: ir.DType, pointer: str, values: Sequence[str]
    ) -> str | None:
        """An atomic op as an expression for the old value, or None if there is none.

        `atomic_cas` on uint32 is required, and on uint64 for 64-bit atomics. The
        printer builds the others from those. A narrower one then swaps the aligned
        4 bytes around its element, so allocations must end on such a boundary.
        """

    def lower(self, kernel: ir.Kernel) -> ir.Kernel:
        """Expand small floats, float atomics, math and collectives."""
        return lower(
            kernel, self.subgroup_size, self.math_functions, self.float16_casts
        )

    def word(self, number: int) -> str:
        """One word of the arguments, as a `u64`."""
        return f"words[{number}]"

    def buffer(self, position: int, word: str) -> str:
        """The address of the parameter at `position`, given its first word."""
        return f"(uintptr_t){word}"

    def qualifier(self, space: str) -> str:
        """The address space, if any, of a pointer to an array in `space`."""
        return ""

    def function(self, name: str, dtype: ir.DType) -> str:
        """The float32 or float64 version of a function of C's library, or `rsqrt`."""
        return name + "f" * (dtype.itemsize == 4)

    def statement(
        self, op: ir.Op, operands: Sequence[str], results: Sequence[str]
    ) -> str | None:
        """Statements that assign an op's results, or None to leave it to the printer.

        It is asked about each op but constants, branches and loops. An access has
        the pointer to its first element in place of its indices.
        """
        return None
