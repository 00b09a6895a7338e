"""The `opencl` device of runtime-core. `docs/devices/opencl.md` is the manual."""
