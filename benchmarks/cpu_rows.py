"""The rows of `cpu` against its peers: dispatch, kernels and GPT-2."""

from dataclasses import replace

from benchmarks.ordinary_workloads import PROGRAMS
from benchmarks.rows import Contender, Mean, Row, ours
from benchmarks.workloads import (
    CHAIN_LENGTH,
    GPT2_LONG_PROMPT_IDS,
    IN_PLACE_LENGTH,
    LAYERS,
    MATMUL_FLOP,
    SETTINGS,
    SHORT_REPLAYS,
)


def milliseconds(seconds: float) -> float:
    return seconds * 1e3


def gigaflops(seconds: float) -> float:
    return MATMUL_FLOP / seconds / 1e9


def checks(row: Row) -> Row:
    """What bounds checks cost in `row`. Two processes would differ by more."""
    return Row(
        name=f"{row.name}-checks",
        title=f"{row.title}: bounds checks",
        unit="% more time",
        to_unit=lambda share: share * 100,
        ours=ours(f"ours_checks:share:{row.name}"),
        limit=10,
    )


def threads(row: Row) -> Row:
    """What a second thread gains in `row`."""
    one, two = (
        replace(row.ours, environment=(("RUNTIME_CORE_CPU_THREADS", count),))
        for count in "12"
    )
    return replace(
        row,
        name=f"{row.name}-threads",
        title=f"{row.title}: two threads",
        ours=two,
        peers=(replace(one, label="One thread"),),
        speedup=1.8,
    )


REPLAY = Row(
    name="replay",
    title=f"Replay of {CHAIN_LENGTH:,} tiny kernels",
    unit="us",
    to_unit=lambda seconds: seconds * 1e6,
    ours=ours("ours:replay:cpu"),
    peers=(Contender("Warp", "with_warp:replay"),),
    speedup=4,
)
REPLAY_ONE = Row(
    name="replay-one",
    title="Replay of one kernel, and a wait",
    unit="us",
    to_unit=lambda seconds: seconds / SHORT_REPLAYS * 1e6,
    ours=ours("ours:replay_one"),
    peers=(Contender("Warp", "with_warp:replay_one"),),
    speedup=1 / 2,
)
EAGER = Row(
    name="eager",
    title="Eager launch",
    unit="us",
    to_unit=lambda seconds: seconds / CHAIN_LENGTH * 1e6,
    ours=ours("ours:eager:cpu"),
    peers=(Contender("Warp", "with_warp:eager"),),
    speedup=5,
)
CAPTURE = Row(
    name="capture",
    title="Capture of 10,000 kernels",
    unit="ms",
    to_unit=milliseconds,
    ours=ours("ours:capture:10000"),
    peers=(Contender("Warp", "with_warp:capture:10000"),),
)

DISPATCH_ROWS = (
    REPLAY,
    checks(REPLAY),
    REPLAY_ONE,
    checks(REPLAY_ONE),
    Row(
        name="replay-containers",
        title=f"Replay that reads a dict of {SETTINGS} and a list of {LAYERS} layers",
        unit="times as long",
        to_unit=lambda share: 1 + share,
        ours=ours("ours_guards:containers"),
        limit=3,
    ),
    Row(
        name="replay-swap",
        title="Replay that swaps two held buffers",
        unit="times as long",
        to_unit=lambda share: 1 + share,
        ours=ours("ours_guards:swap"),
        limit=3,
    ),
    EAGER,
    replace(
        EAGER,
        name="eager-pocl",
        title="Eager launch, against PoCL",
        peers=(Contender("PoCL", "with_pocl:eager"),),
        speedup=1,
    ),
    checks(EAGER),
    CAPTURE,
    checks(CAPTURE),
    replace(
        CAPTURE,
        name="capture-scale",
        title="Capture of 100,000 kernels",
        ours=ours("ours:capture:100000"),
        peers=(replace(CAPTURE.ours, label="10,000 on"),),
        speedup=1 / 12,
    ),
)

SAXPY = Row(
    name="saxpy",
    title="saxpy",
    unit="GB/s",
    to_unit=lambda seconds: 12 * IN_PLACE_LENGTH / seconds / 1e9,
    ours=ours("ours:saxpy"),
    peers=(Contender("torch", "with_torch:saxpy"),),
    speedup=0.95,
)
SOFTMAX = Row(
    name="softmax",
    title="Row softmax",
    unit="ms",
    to_unit=milliseconds,
    ours=ours("ours_tuned:softmax"),
    peers=(Contender("torch", "with_torch:softmax"),),
)
MATMUL = Row(
    name="matmul",
    title="16x16 tiled matmul",
    unit="GFLOP/s",
    to_unit=gigaflops,
    ours=ours("ours:matmul"),
    peers=(
        Contender("PoCL", "with_pocl:matmul"),
        Contender("Warp", "with_warp:matmul"),
    ),
    speedup=3,
)
BEST_MATMUL = Row(
    name="best-matmul",
    title="Best matmul",
    unit="GFLOP/s",
    to_unit=gigaflops,
    ours=ours("ours_tuned:matmul"),
    peers=(Contender("OpenBLAS", "with_openblas:matmul"),),
    speedup=0.7,
)
MANDELBROT = Row(
    name="mandelbrot",
    title="Mandelbrot",
    unit="ms",
    to_unit=milliseconds,
    ours=ours("ours:mandelbrot"),
    peers=(
        Contender("PoCL", "with_pocl:mandelbrot"),
        Contender("numba", "with_numba:mandelbrot"),
    ),
    speedup=3,
)

KERNEL_ROWS = (
    *(row for each in (SAXPY, SOFTMAX) for row in (each, checks(each))),
    *(
        row
        for each in (MATMUL, BEST_MATMUL, MANDELBROT)
        for row in (each, checks(each), threads(each))
    ),
)

ORDINARY_ROWS = tuple(
    Row(
        name=name,
        title=f"GPU-style {name}",
        unit="ms",
        to_unit=milliseconds,
        ours=ours(f"ours_ordinary:measure:{name}"),
        peers=(Contender("PoCL", f"with_pocl_ordinary:measure:{name}"),),
    )
    for name in PROGRAMS
)
ORDINARY_MEAN = Mean("GPU-style kernels, geometric mean", ORDINARY_ROWS, speedup=2)

GPT2 = Row(
    name="gpt2",
    title="GPT-2 124M, float32",
    unit="tokens/s",
    to_unit=lambda seconds: 1 / seconds,
    ours=ours("ours_gpt2:gpt2"),
    peers=(
        Contender("onnxruntime", "with_onnxruntime:gpt2"),
        Contender("llama.cpp", "with_llama_cpp:gpt2"),
        Contender("NumPy", "with_numpy:gpt2"),
    ),
    speedup=1.1,
    ceiling=Contender("Ceiling (memory bandwidth)", "with_memory:gpt2"),
    ceiling_share=0.9,
    oracle=Contender("transformers", "with_transformers:gpt2"),
    rss_limit_bytes=10**9,
)

GPT2_ROWS = (
    GPT2,
    Row(
        name="gpt2-float16",
        title="GPT-2 with float16 weights",
        unit="tokens/s",
        to_unit=GPT2.to_unit,
        ours=replace(
            ours("ours_gpt2:gpt2:cpu:float16"),
            oracle=Contender("transformers", "with_transformers:gpt2:float16"),
        ),
        peers=(replace(GPT2.ours, label="float32 on"),),
        speedup=1.6,
        oracle=GPT2.oracle,
    ),
    Row(
        name="gpt2-prompt",
        title=f"GPT-2, reading {len(GPT2_LONG_PROMPT_IDS)} tokens",
        unit="tokens/s",
        to_unit=lambda seconds: len(GPT2_LONG_PROMPT_IDS) / seconds,
        ours=ours("ours_gpt2_prompt:long_prompt"),
        peers=(Contender("torch", "with_torch:long_prompt"),),
        speedup=0.7,
        oracle=Contender("transformers", "with_transformers:long_prompt"),
    ),
)
