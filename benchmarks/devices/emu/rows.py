"""The rows for the emulator."""

from benchmarks.harness.rows import MS, Contender, Row, Unit, ours

ROWS = (
    Row(
        name="emu-matmul",
        title="emu: 64x64x64 tiled matmul",
        unit=MS,
        ours=ours("devices.emu.ours:matmul"),
        peers=(Contender("tinygrad", "devices.emu.with_tinygrad:matmul"),),
        speedup=10,
    ),
    Row(
        name="emu-saxpy",
        title="emu: saxpy on 65,536 elements",
        unit=MS,
        ours=ours("devices.emu.ours:saxpy"),
        peers=(Contender("tinygrad", "devices.emu.with_tinygrad:saxpy"),),
        speedup=50,
    ),
    Row(
        name="emu-scale",
        title="emu: 10 million threads",
        unit=Unit("ns/thread", lambda seconds: seconds * 1e9),
        ours=ours("devices.emu.ours:for_each_thread:10_000_000"),
        peers=(ours("devices.emu.ours:for_each_thread:1_000_000", "1 million"),),
        speedup=0.8,
        rss_limit_bytes=10**9,
    ),
)
