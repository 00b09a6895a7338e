"""The `opencl` device, against the same kernels written in OpenCL C."""
