"""The rows for the `opencl` device."""

from benchmarks.harness.rows import MS, Contender, Row, ours

ROWS = (
    Row(
        name="opencl-saxpy",
        title="opencl: saxpy on 16 million elements",
        unit=MS,
        ours=ours("devices.opencl.ours:saxpy"),
        peers=(Contender("OpenCL C", "devices.opencl.with_opencl_c:saxpy"),),
        slowdown=1.2,
    ),
    Row(
        name="opencl-matmul",
        title="opencl: 16x16 tiled matmul",
        unit=MS,
        ours=ours("devices.opencl.ours:matmul"),
        peers=(
            Contender("OpenCL C", "devices.opencl.with_opencl_c:matmul"),
            Contender("Unrolled", "devices.opencl.with_opencl_c:matmul:-DUNROLLED"),
        ),
        slowdown=1.2,
    ),
    Row(
        name="opencl-mandelbrot",
        title="opencl: Mandelbrot",
        unit=MS,
        ours=ours("devices.opencl.ours:mandelbrot"),
        peers=(Contender("OpenCL C", "devices.opencl.with_opencl_c:mandelbrot"),),
        slowdown=1.2,
    ),
)
