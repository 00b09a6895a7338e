"""The `cpu` device: SIMD kernels on a native command processor."""
