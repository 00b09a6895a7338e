"""The sizes at which the emulators run the workloads of `benchmarks.kernels`."""

EMULATED_SIDE = 64
EMULATED_LENGTH = 65536
