"""The `cpu` device: kernels as SIMD code, run by a command processor that is in C.

- `plugin` opens a device, and `_driver` is its driver.
- `codegen` turns a kernel into LLVM IR for a `_target`. `_llvm` compiles that to an
  object file, which is cached on disk, and `_linker` loads it. `_source` and
  `_isolated` do the same for LLVM IR that a user wrote.
- `_processor` is the command processor, built from `processor/`. It runs queues of
  *packets*, which are commands encoded as 64-bit words. `_packets` encodes them, and
  `_signals` and `_transport` connect the queues.
- `_host`, `_openmp` and `_memory` find how many cores and how much memory to use.
"""
