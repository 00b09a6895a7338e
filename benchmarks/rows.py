"""What is measured, against whom, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.contenders.with_sockets import BULK_NBYTES, COPY_NBYTES
from benchmarks.workloads import CHAIN_LENGTH


@dataclass(frozen=True)
class Contender:
    """A function in a module of `benchmarks.contenders`, as "module:function".

    Any further parts, as in "module:function:text", are its arguments.
    """

    label: str
    entry: str
    in_peers_venv: bool = True
    environment: tuple[tuple[str, str], ...] = ()
    oracle: "Contender | None" = None
    """Replaces the row's, where this contender's tokens rightly differ."""


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    to_unit: Callable[[float], float]
    """Turns a measurement's seconds into `unit`."""
    ours: Contender
    peers: tuple[Contender, ...] = ()
    speedup: float = 1
    """The target: how many times as fast as the fastest peer we must be."""
    limit: float | None = None
    """The target of a row without peers: the most that we may reach, in `unit`."""
    oracle: Contender | None = None
    """Gives the tokens that everyone must produce. It is not timed."""
    rss_limit_bytes: int | None = None
    ceiling: Contender | None = None
    """Gives the time that the hardware allows, where no peer can be beaten by much."""
    ceiling_share: float = 1
    """The share of the ceiling's speed that meets the target too."""
    enough_s: float | None = None
    """A time that meets the target too, whatever the peers take."""

    @property
    def contenders(self) -> tuple[Contender, ...]:
        """Those that are timed."""
        return (self.ours, *self.peers, *([self.ceiling] if self.ceiling else []))

    def oracle_of(self, contender: Contender) -> Contender | None:
        return None if contender == self.ceiling else contender.oracle or self.oracle


@dataclass(frozen=True)
class Mean:
    """A target for the geometric mean of the speed-ups of some rows."""

    title: str
    rows: tuple[Row, ...]
    speedup: float


def in_our_venv(label: str, entry: str) -> Contender:
    """A contender that runs in the environment of runtime-core."""
    return Contender(label, entry, in_peers_venv=False)


def ours(entry: str) -> Contender:
    return in_our_venv("runtime-core", entry)


def sockets(function: str) -> Contender:
    return in_our_venv("Bare sockets", f"with_sockets:{function}")


LOCAL_GPT2 = in_our_venv("cpu", "ours_gpt2:gpt2")

ROWS = (
    Row(
        name="emu-matmul",
        title="emu: 64x64x64 tiled matmul",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_emu:matmul"),
        peers=(Contender("tinygrad", "with_tinygrad:emulated_matmul"),),
        speedup=10,
    ),
    Row(
        name="emu-saxpy",
        title="emu: saxpy on 65,536 elements",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_emu:saxpy"),
        peers=(Contender("tinygrad", "with_tinygrad:emulated_saxpy"),),
        speedup=50,
    ),
    Row(
        name="emu-scale",
        title="emu: 10 million threads",
        unit="ns/thread",
        to_unit=lambda seconds: seconds * 1e9,
        ours=ours("ours_emu:ten_million"),
        peers=(in_our_venv("1 million on", "ours_emu:one_million"),),
        speedup=0.8,
        rss_limit_bytes=10**9,
    ),
    Row(
        name="opencl-saxpy",
        title="opencl: saxpy on 16 million",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_opencl:saxpy"),
        peers=(Contender("OpenCL C", "with_opencl_c:saxpy"),),
        speedup=1 / 1.2,
    ),
    Row(
        name="opencl-matmul",
        title="opencl: 16x16 tiled matmul",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_opencl:matmul"),
        peers=(
            Contender("OpenCL C", "with_opencl_c:matmul"),
            Contender("OpenCL C (unrolled)", "with_opencl_c:matmul_unrolled"),
        ),
        speedup=1 / 1.2,
    ),
    Row(
        name="opencl-mandelbrot",
        title="opencl: Mandelbrot",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_opencl:mandelbrot"),
        peers=(Contender("OpenCL C", "with_opencl_c:mandelbrot"),),
        speedup=1 / 1.2,
    ),
    Row(
        name="queues-replay",
        title="Host time, 10,000 commands on 4 devices",
        unit="us",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_queues:replay_long"),
        peers=(in_our_venv("10 commands on", "ours_queues:replay_short"),),
        speedup=1 / 1.5,
    ),
    Row(
        name="queues-build",
        title="Capturing them",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_queues:build_long"),
        peers=(in_our_venv("1,000 commands on", "ours_queues:build_short"),),
        speedup=1 / 12,
    ),
    Row(
        name="queues-overlap",
        title="A copy and a kernel at once",
        unit="% of their sum",
        to_unit=lambda share: share * 100,
        ours=ours("ours_queues:overlap"),
        limit=70,
    ),
    Row(
        name="queues-idle",
        title="An idle process",
        unit="% of a core",
        to_unit=lambda share: share * 100,
        ours=ours("ours_queues:idle"),
        limit=0.1,
    ),
    Row(
        name="remote-latency",
        title="remote: a small launch and read",
        unit="us",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_remote:launch_and_read"),
        peers=(sockets("round_trip"),),
        speedup=1 / 5,
    ),
    Row(
        name="remote-upload",
        title="remote: upload of 1 GB",
        unit="GB/s",
        to_unit=lambda seconds: BULK_NBYTES / seconds / 1e9,
        ours=ours("ours_remote:upload"),
        peers=(sockets("upload"),),
        speedup=0.8,
    ),
    Row(
        name="remote-download",
        title="remote: download of 1 GB",
        unit="GB/s",
        to_unit=lambda seconds: BULK_NBYTES / seconds / 1e9,
        ours=ours("ours_remote:download"),
        peers=(sockets("download"),),
        speedup=0.8,
    ),
    Row(
        name="remote-memory",
        title="remote: extra memory for that upload",
        unit="MB",
        to_unit=lambda nbytes: nbytes / 1e6,
        ours=ours("ours_remote:extra_memory"),
        limit=64,
    ),
    Row(
        name="remote-replay",
        title="remote: replay and read on a slow link",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_remote:slow_replay"),
        peers=(sockets("slow_round_trip"),),
        speedup=1 / 1.1,
    ),
    Row(
        name="remote-bytes",
        title=f"remote: traffic for those {CHAIN_LENGTH:,} kernels",
        unit="bytes",
        to_unit=lambda nbytes: nbytes,
        ours=ours("ours_remote:bytes_long"),
        peers=(in_our_venv("10 kernels on", "ours_remote:bytes_short"),),
        speedup=1,
    ),
    Row(
        name="remote-gpt2",
        title="remote: GPT-2 124M over loopback",
        unit="tokens/s",
        to_unit=lambda seconds: 1 / seconds,
        ours=ours("ours_remote:gpt2"),
        peers=(LOCAL_GPT2,),
        speedup=0.9,
        oracle=LOCAL_GPT2,
    ),
    Row(
        name="hosts-copy",
        title="hosts: 256 MB from server to server",
        unit="GB/s",
        to_unit=lambda seconds: COPY_NBYTES / seconds / 1e9,
        ours=ours("ours_hosts:copy"),
        peers=(sockets("copy"),),
        speedup=0.7,
    ),
    Row(
        name="hosts-copy-bytes",
        title="hosts: the client's traffic for it",
        unit="KB",
        to_unit=lambda nbytes: nbytes / 1e3,
        ours=ours("ours_hosts:copy_bytes"),
        limit=10,
    ),
    Row(
        name="hosts-step",
        title="hosts: 100 kernels and one exchange",
        unit="us",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_hosts:step"),
        peers=(in_our_venv("Ray", "with_ray:step"),),
        speedup=4,
    ),
    Row(
        name="hosts-bytes",
        title="hosts: a replay on 16, 100 kernels each",
        unit="bytes/host",
        to_unit=lambda nbytes: nbytes,
        ours=ours("ours_hosts:bytes_wide"),
        peers=(in_our_venv("3 with 1 each on", "ours_hosts:bytes_narrow"),),
        speedup=1 / 1.1,
    ),
    Row(
        name="hosts-issue",
        title="hosts: the client's time for that replay",
        unit="us/host",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_hosts:issue"),
        limit=200,
    ),
    Row(
        name="hosts-capture",
        title="hosts: and for its capture",
        unit="us/command",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_hosts:capture"),
        limit=200,
    ),
    Row(
        name="hosts-hop",
        title="hosts: a kernel and a small copy, in a chain",
        unit="us",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_hosts:hop"),
        limit=200,
    ),
    Row(
        name="hosts-link",
        title="hosts: the first copy between two",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours("ours_hosts:link"),
        limit=10,
    ),
)
