"""The printer's dialect for CUDA C++.

The printed text includes no headers, as each would add 10 to 40 ms to the compilation.
"""

from __future__ import annotations

import math
import struct
import textwrap
from collections.abc import Sequence

import numpy as np

from runtime_core import cfamily, ir
from runtime_core_cuda._mma import mma_statement
from runtime_core_cuda._warps import WARP_SIZE, expand_warp_collectives, member_mask

F16, F32 = np.dtype(np.float16), np.dtype(np.float32)

# The two pointers at the start of an `Arguments`: `origin`, which is null, and `arena`.
POINTERS = struct.Struct("<8xQ")
# The words before a kernel's own: whether its grid is folded, and the grid's 3 lengths.
HEAD_WORDS = 4

MAX_BLOCK_Z = 64
_MAX_STATIC_SHARED_NBYTES = 48 << 10
_WIDEST_NBYTES = 16

# A kernel reads its words from `arena` if that is set, and otherwise from `words`. One
# entry thus serves both eager launches and graphs, so they run the same machine code
# and give the same results, even with fast_math.
# `origin` is always null. Adding an address to it tells the compiler that the memory is
# global. __cvta_global_to_generic would do the same, but can make NVRTC 13.0 hang.
PRELUDE = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef u64 uintptr_t;
typedef float f32; typedef double f64;

template <int N> struct Arguments {
    u8 *origin;
    const u64 *arena;
    u64 words[N];

    __device__ __forceinline__ void read(u64 (&out)[N]) const {
        if (arena) {
            #pragma unroll
            for (int i = 0; i < N; i++) out[i] = __ldg(arena + i);
        } else {
            #pragma unroll
            for (int i = 0; i < N; i++) out[i] = words[i];
        }
    }
};
"""

# When the grid is folded, each block loops over groups, so there may be any number of
# them.
_ENTRY = """\
extern "C" __global__ void __launch_bounds__({threads})
{name}(const Arguments<{count}> given) {{
    u64 words[{count}];
    given.read(words);
    const bool is_folded = given.words[0];
    const u32 num_groups[] = {{(u32)words[1], (u32)words[2], (u32)words[3]}};
    u32 group_id[] = {{blockIdx.x, blockIdx.y, blockIdx.z}};
    for (u64 turn = blockIdx.x;; turn += gridDim.x) {{
        if (is_folded) {{
            const u64 rows = (u64)num_groups[1] * num_groups[2];
            if (turn >= rows * num_groups[0]) return;
            const u64 row = rows == 1 ? 0 : turn / num_groups[0];
            group_id[2] = num_groups[2] == 1 ? 0 : row / num_groups[1];
            group_id[1] = (u32)row - group_id[2] * num_groups[1];
            group_id[0] = (u32)turn - (u32)row * num_groups[0];
        }}
{body}
        if (!is_folded) return;
        {barrier}
    }}
}}"""

# A buffer is aligned only to its element, so a wide access first checks whether its
# address is aligned, and falls back to narrow accesses if not.
_VECTORS = """
template <class Wide, class Narrow, int N> union Vector {
    Wide wide[N / sizeof(Wide)];
    Narrow narrow[N / sizeof(Narrow)];

    __device__ __forceinline__ void load(const void *p) {
        if ((uintptr_t)p % sizeof(Wide) == 0) copy(wide, (const Wide *)p);
        else copy(narrow, (const volatile Narrow *)p);
    }
    __device__ __forceinline__ void store(void *p) const {
        if ((uintptr_t)p % sizeof(Wide) == 0) copy((Wide *)p, wide);
        else copy((volatile Narrow *)p, narrow);
    }
    template <class To, class From>
    static __device__ __forceinline__ void copy(To *to, From *from) {
        #pragma unroll
        for (int i = 0; i < N / sizeof(To); i++) to[i] = from[i];
    }
};
"""

# The hardware's float32 atomic add flushes subnormals to zero. That cannot matter for
# an addend of at least 2^-100: a subnormal is too small to change it, and the sum
# cannot be subnormal. Smaller addends use a compare-and-swap loop.
_ATOMIC_ADD = """
static __device__ __forceinline__ f32 rc_add_keeping_subnormals(f32 *p, f32 x) {
    if (!(fabsf(x) < 0x1p-100f)) return atomicAdd(p, x);
    u32 before, seen = *(volatile u32 *)p;
    do {
        before = seen;
        u32 after = __float_as_uint(__uint_as_float(before) + x);
        if (after != before) seen = atomicCAS((u32 *)p, before, after);
    } while (seen != before);
    return __uint_as_float(before);
}
"""

_ATOMICS = {
    "atomic_add": "atomicAdd",
    "atomic_min": "atomicMin",
    "atomic_max": "atomicMax",
    "atomic_exchange": "atomicExch",
    "atomic_cas": "atomicCAS",
}
_UNITS = {1: "u8", 2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}


class CudaCpp(cfamily.Dialect):
    """The dialect for printing one kernel.

    The entry takes one `Arguments`, which has `HEAD_WORDS` and then the kernel's words.

    Attributes:
        block: The block to launch. It is flattened if its z exceeds the driver's limit.
        options: The options to pass to NVRTC.
        dynamic_shared_nbytes: The dynamic shared memory that a launch must ask for. It
            is known once the kernel has been printed.
    """

    subgroup_size = WARP_SIZE
    # NVIDIA's documented error bounds are all within the limits of the kernel
    # semantics. `hypot` is left out because its float64 version overflows near the
    # largest number.
    math_functions = ir.MATH_FUNCTIONS - {"hypot"}
    float16_casts = True
    helper = "static __device__ __forceinline__"
    barrier = "__syncthreads();"
    unroll = "#pragma unroll"

    def __init__(self, kernel: ir.Kernel, architecture: int) -> None:
        self._kernel, self._architecture = kernel, architecture
        is_too_deep = kernel.block[2] > MAX_BLOCK_Z
        self.block = (math.prod(kernel.block), 1, 1) if is_too_deep else kernel.block
        # Not --use_fast_math, which would also make powers of negative numbers NaN.
        self.options = (
            ("--prec-div=false", "--prec-sqrt=false")
            if kernel.fast_math
            else ("--fmad=false",)
        )
        self.dynamic_shared_nbytes = self._static_shared_nbytes = 0
        self._definitions: set[str] = set()

    def lower(self, kernel: ir.Kernel) -> ir.Kernel:
        return expand_warp_collectives(super().lower(kernel))

    def preamble(self, kernel: ir.Kernel) -> str:
        return "".join([PRELUDE, *sorted(self._definitions)])

    def entry(self, kernel: ir.Kernel, name: str, body: str) -> str:
        has_shared = any(array.space == "shared" for array in kernel.arrays)
        return _ENTRY.format(
            threads=math.prod(kernel.block),
            name=name,
            count=HEAD_WORDS + cfamily.count_words(kernel.params),
            body=textwrap.indent(body, "    "),
            barrier=self.barrier * has_shared,
        )

    def word(self, number: int) -> str:
        return f"words[{HEAD_WORDS + number}]"

    def buffer(self, position: int, word: str) -> str:
        return f"given.origin + {word}"

    def position(self, code: str, axis: int) -> str:
        block = self._kernel.block
        if code != "local_id":
            return f"{code}[{axis}]"
        if self.block == block:
            return f"threadIdx.{'xyz'[axis]}"
        return f"threadIdx.x / {math.prod(block[:axis])} % {block[axis]}"

    def declare(self, array: ir.Array, element: str, name: str, length: int) -> str:
        declaration = f"__align__({_WIDEST_NBYTES}) {element} {name}[{length}]"
        if array.space == "constant":
            # A table goes in global memory, because __constant__ memory is slow when
            # the lanes of a warp read different addresses.
            return f"static __device__ const {declaration}"
        if array.space == "local":
            return declaration
        nbytes = array.nbytes + -array.nbytes % _WIDEST_NBYTES
        if self._static_shared_nbytes + nbytes <= _MAX_STATIC_SHARED_NBYTES:
            self._static_shared_nbytes += nbytes
            return f"__shared__ {declaration}"
        self._definitions.add("\nextern __shared__ __align__(16) u8 rc_shared[];\n")
        offset = self.dynamic_shared_nbytes
        self.dynamic_shared_nbytes += nbytes
        return f"{element} *const {name} = ({element} *)(rc_shared + {offset})"

    def function(self, name: str, dtype: ir.DType) -> str:
        is_fast = self._kernel.fast_math and dtype == F32 and name in ("exp", "log")
        return "__" * is_fast + super().function(name, dtype)

    def atomic(
        self, code: str, dtype: ir.DType, pointer: str, values: Sequence[str]
    ) -> str | None:
        function = _ATOMICS[code]
        if dtype.itemsize < 4:
            return None
        if dtype == F32 and not self._kernel.fast_math:
            self._definitions.add(_ATOMIC_ADD)
            function = "rc_add_keeping_subnormals"
        return f"{function}({', '.join([pointer, *values])})"

    def statement(
        self, op: ir.Op, operands: Sequence[str], results: Sequence[str]
    ) -> str | None:
        if op.code == "shuffle":
            arguments = ", ".join([member_mask(self.block), *operands])
            return f"{results[0]} = __shfl_sync({arguments});"
        if isinstance(op.attribute, ir.Mma):
            return mma_statement(op.attribute, self._architecture, operands, results)
        if op.code == "cast" and op.operands[0].dtype == F16:
            return _convert("cvt.f32.f16", f'"=f"({results[0]})', "h", operands[0])
        if op.code == "cast" and op.result.dtype == F16:
            return _convert("cvt.rn.f16.f32", f'"=h"({results[0]})', "f", operands[0])
        if op.code in ("load", "store") and op.target.space != "local":
            return self._wide_access(op, operands, results)
        return None

    def _wide_access(
        self, op: ir.Op, operands: Sequence[str], results: Sequence[str]
    ) -> str | None:
        """Print an access of a vector or a wide view with the fewest instructions."""
        element, nbytes = op.element, op.width * op.element.itemsize
        narrow = min(element.itemsize, op.target.dtype.itemsize)
        wide = math.gcd(nbytes, _WIDEST_NBYTES)
        if wide == narrow or element.kind == "b":
            return None
        self._definitions.add(_VECTORS)
        kind = "u" if element in ir.SMALL_FLOATS else element.kind
        types = f"{_UNITS[wide]}, u{8 * narrow}, {nbytes}"
        pointer, *values = operands
        items = [f"both.items[{i}]" for i in range(op.width)]
        if op.code == "load":
            lines = [f"both.vector.load({pointer});"]
            lines += map("{} = {};".format, results, items)
        else:
            lines = list(map("{} = {};".format, items, values))
            lines.append(f"both.vector.store({pointer});")
        both = (
            f"Vector<{types}> vector; {kind}{8 * element.itemsize} items[{op.width}];"
        )
        lines.insert(0, f"union {{ {both} }} both;")
        return "{\n" + "".join(f"    {line}\n" for line in lines) + "}"


def _convert(opcode: str, output: str, constraint: str, operand: str) -> str:
    typed = f"(u16){operand}" if constraint == "h" else operand
    return f'asm("{opcode} %0, %1;" : {output} : "{constraint}"({typed}));'
