"""The `opencl` device of runtime-core. `docs/opencl.md` is the manual."""
