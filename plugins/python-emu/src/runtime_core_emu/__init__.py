"""The `emu` device: the reference for what kernels mean, and the place to debug them.

`_interpreter` walks a kernel for a `_chunk` of threads. The meaning of each op is in
`_numbers`, `_together`, `_atomics` and `_memory`. `docs/devices/emu.md` is the manual.
"""

from runtime_core_emu._counts import Counts, LineCounts, count
from runtime_core_emu._trace import Step, Trace, trace

__all__ = ["Counts", "LineCounts", "Step", "Trace", "count", "trace"]
