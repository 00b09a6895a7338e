"""The benchmarks refuse wrong results and judge fairly, whatever the speed."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import runtime_core as rc
from benchmarks import chart, measurement, workloads
from benchmarks.catalogue import ALL_ROWS, MEANS, select
from benchmarks.contenders import ours_ordinary, ours_tuned
from benchmarks.measurement import Measurement, Missing, WrongResult
from benchmarks.ordinary_workloads import PROGRAMS
from benchmarks.rows import Contender
from benchmarks.runner import Failed, Launcher, run_rows
from benchmarks.table import render
from benchmarks.verdicts import Line, judge, judge_all

ROOT = Path(__file__).resolve().parents[1]
ROW = {row.name: row for row in ALL_ROWS}


@pytest.fixture(autouse=True)
def _fewest_calls(monkeypatch):
    monkeypatch.setattr(measurement, "WARM_UP_S", 0)
    monkeypatch.setattr(measurement, "TIMED_S", 0)


def nothing():
    pass


def judged(name, replies, rounds=1):
    """Judge a row whose contenders give `replies[label]`: one, or one for each turn."""

    def launch(contender):
        reply = replies[contender.label]
        if isinstance(reply, list):
            reply = reply.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return "1.2.3", reply if isinstance(reply, Measurement) else Measurement(reply)

    return judge(*run_rows([ROW[name]], launch, rounds))


def gpt2_verdicts(
    *, tokens=(1, 2), rss=10**9 - 1, numpy=(1, 2), oracle=None, ort=0.02, memory=0.005
):
    replies = {
        "onnxruntime": Measurement(ort, [1, 2]),
        "llama.cpp": Measurement(0.03, [1, 2]),
        "Ceiling (memory bandwidth)": memory,
        "runtime-core": Measurement(0.01, list(tokens), rss),
        "NumPy": Measurement(0.02, list(numpy)),
        "transformers": oracle or Measurement(tokens=[1, 2]),
    }
    return [line.verdict for line in judged("gpt2", replies)]


def test_chain_check_notices_a_replay_that_ignores_the_swapped_buffer():
    arrays = [workloads.chain_input(), workloads.chain_input()]

    def run():
        arrays[0] += workloads.CHAIN_LENGTH

    assert workloads.measure_chain(run, lambda: arrays[:1]).seconds > 0
    arrays[0][:] = 0
    with pytest.raises(WrongResult):
        workloads.measure_chain(run, lambda: arrays)


def test_chain_counters_stay_exact_however_fast_the_contender():
    assert 2 * measurement.MOST_CALLS * workloads.CHAIN_LENGTH < 2**24


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_matmul_check_notices_one_wrong_element(error):
    product = np.matmul(*workloads.matmul_inputs())
    workloads.measure_matmul(nothing, lambda: product)

    product[-1, -1] += error
    with pytest.raises(WrongResult):
        workloads.measure_matmul(nothing, lambda: product)


def test_mandelbrot_reference_counts_steps():
    # 0 and -2 never leave; 1 goes 1, 2, 5; 2i goes 2i, -4 + 2i; 3 is outside at once.
    points = np.array([0, -2, 1, 2j, 3], np.complex64)
    steps = workloads.escape_steps(points.real, points.imag)
    assert steps.tolist() == [256, 256, 3, 2, 1]


def test_mandelbrot_check_notices_a_loop_that_stops_early():
    steps = workloads.escape_steps(*workloads.mandelbrot_inputs())
    with pytest.raises(WrongResult):
        workloads.measure_mandelbrot(nothing, lambda: np.minimum(steps, 255))


@pytest.mark.parametrize(("ours", "verdict"), [(1.0, "met"), (1.01, "MISSED")])
def test_target_is_held_against_the_fastest_peer(ours, verdict):
    (line,) = judged("mandelbrot", {"runtime-core": ours, "PoCL": 9.0, "numba": 3.0})
    assert (line.speedup, line.verdict) == (3.0 / ours, verdict)


def test_table_shows_the_median_round_its_range_and_the_version():
    replies = {"runtime-core": [1e-5, 9e-5, 2e-5], "Warp": 1e-4}
    table = render(judged("replay", replies, rounds=3))
    for text in ("20 us (10-90)", "Warp 1.2.3: 100 us", "5.00x", ">= 4x", "met"):
        assert text in table


def test_contenders_alternate():
    turns = []

    def launch(contender):
        turns.append(contender.label)
        return "1", Measurement(1.0)

    list(run_rows([ROW["eager"]], launch, rounds=2))
    assert turns == ["runtime-core", "Warp", "Warp", "runtime-core"]


@pytest.mark.parametrize(
    ("error", "shown"), [(Missing(), "PoCL: missing"), (Failed(), "PoCL: failed")]
)
def test_row_is_not_judged_without_one_of_its_peers(error, shown):
    (line,) = judged("mandelbrot", {"runtime-core": 1.0, "PoCL": error, "numba": 9.0})
    assert (line.speedup, line.verdict, line.peers[0]) == (None, "not judged", shown)


def test_peer_that_is_missing_from_our_own_python_is_no_failure():
    (line,) = judged("hosts-step", {"runtime-core": 1.0, "Ray": Missing()})
    assert (line.verdict, line.peers[0]) == ("not judged", "Ray: missing")


@pytest.mark.parametrize("error", [Failed(), Missing()])
def test_one_bad_round_of_ours_withdraws_the_time(error):
    replies = {"runtime-core": [1.0, error], "Warp": 9.0}
    (line,) = judged("eager", replies, rounds=3)
    assert (line.ours, line.verdict) == ("failed", "FAILED")


@pytest.mark.parametrize(
    ("change", "speed_tokens_memory"),
    [
        ({}, ["met", "met", "met"]),
        ({"ort": 0.0109}, ["MISSED", "met", "met"]),
        ({"ort": 0.0109, "memory": 0.0091}, ["met", "met", "met"]),
        ({"ort": 0.0109, "memory": 0.0089}, ["MISSED", "met", "met"]),
        ({"rss": 10**9}, ["met", "met", "MISSED"]),
        ({"tokens": (1, 3)}, ["FAILED"] * 3),
        ({"numpy": (1, 3)}, ["not judged", "met", "met"]),
        ({"oracle": Missing()}, ["not judged"] * 3),
    ],
)
def test_gpt2_targets(change, speed_tokens_memory):
    assert gpt2_verdicts(**change) == speed_tokens_memory


@pytest.mark.parametrize(("tokens", "verdict"), [([1, 3], "met"), ([1, 2], "FAILED")])
def test_float16_is_held_to_the_tokens_of_the_rounded_model(tokens, verdict):
    replies = {
        "with_transformers:gpt2": Measurement(tokens=[1, 2]),
        "with_transformers:gpt2:float16": Measurement(tokens=[1, 3]),
        "ours_gpt2:gpt2": Measurement(0.02, [1, 2]),
        "ours_gpt2:gpt2:cpu:float16": Measurement(0.01, tokens),
    }
    (result,) = run_rows([ROW["gpt2-float16"]], lambda c: ("", replies[c.entry]), 1)
    assert [line.verdict for line in judge(result)] == [verdict, verdict]


def test_rows_share_the_turns_of_a_common_contender():
    turns = []

    def launch(contender):
        turns.append(contender.entry)
        return "", Measurement(len(turns))

    short, long = run_rows(select(["capture", "capture-scale"]), launch, rounds=1)
    assert len(turns) == len(set(turns)) == 3
    assert (long.peers[0].label, long.peers[0].times) == ("10,000 on", short.ours.times)


def test_every_row_has_a_name_and_a_title_of_its_own():
    assert len(ROW) == len({row.title for row in ALL_ROWS}) == len(ALL_ROWS)


@pytest.mark.parametrize(
    ("stencil", "speedup", "verdict"),
    [
        (512.0, 2 ** (9 / 8), "met"),
        (128.0, 2 ** (7 / 8), "MISSED"),
        (None, None, "not judged"),
    ],
)
def test_mean_is_geometric_and_needs_every_row(stencil, speedup, verdict):
    def launch(contender):
        if contender.entry != "with_pocl_ordinary:measure:stencil":
            return "", Measurement(1.0)
        if stencil is None:
            raise Missing
        return "", Measurement(stencil)

    results = list(run_rows(select(["gpu-style"]), launch, rounds=1))
    mean = judge_all(results, MEANS)[8]
    assert (mean.speedup, mean.verdict) == (pytest.approx(speedup), verdict)
    assert len(judge_all(results[1:], MEANS)) == 7


def test_chart_has_a_bar_for_each_speedup_on_a_logarithmic_axis():
    lines = [
        Line("a < b", "", [], 4.0, "", "met", 2.0),
        Line("slow", "", [], 0.5, "", "MISSED", 1.0),
        Line("absent", "", [], None, "", "not judged"),
    ]
    svg = ElementTree.fromstring(chart.draw(lines))
    met, missed = (
        [(int(e.get("x")), int(e.get("width"))) for e in svg if e.get("fill") == colour]
        for colour in chart.COLOURS.values()
    )
    ((one, gain),), ((half, loss),) = met, missed
    assert (half + loss, gain) == (one, pytest.approx(2 * loss, abs=1))
    assert {"a < b", "4.00x", "0.50x"} <= set(svg.itertext())


SMALL_SIZES = {
    "stencil": (19, 37),
    "transpose": (37, 70),
    "reduction": (1300,),
    "scan": (700,),
    "histogram": (3000,),
    "spmv": (300,),
    "nbody": (512,),
    "attention": (2, 64),
}
# The emulator also finds races, which would make a kernel wrong on a GPU.
DEVICES = ["cpu", pytest.param("emu", marks=pytest.mark.long)]


@pytest.mark.parametrize("spec", DEVICES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_gpu_style_program_passes_a_check_that_one_wrong_element_fails(name, spec):
    program = PROGRAMS[name](*SMALL_SIZES[name])
    run, read = ours_ordinary.prepare(program, spec)
    run()
    run()
    result = read()
    program.measure(nothing, lambda: result)

    result.flat[-1] += 1 if result.dtype.kind == "i" else 0.01
    with pytest.raises(WrongResult):
        program.measure(nothing, lambda: result)


@pytest.mark.parametrize("spec", DEVICES)
def test_tuned_kernels_take_shapes_that_no_tile_divides(spec):
    dev, random = rc.device(spec), np.random.default_rng(0)
    a, b = random.random((13, 21), "f4"), random.random((21, 75), "f4")
    c, shares = dev.empty((13, 75)), dev.empty(b.shape)
    ours_tuned.matmul_launch()(c, dev.array(a), dev.array(b))
    ours_tuned.softmax_launch(dev, len(b))(shares, dev.array(b))
    np.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-5)
    expected = np.exp(b) / np.exp(b).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(shares.numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "measure",
    [
        lambda read: workloads.measure_short_replays(nothing, lambda: [read()]),
        lambda read: workloads.measure_capture(lambda _: None, read, 10),
    ],
)
def test_dispatch_checks_notice_kernels_that_never_ran(measure):
    with pytest.raises(WrongResult):
        measure(workloads.chain_input)


@pytest.mark.parametrize(
    ("entry", "error"), [("not_there:f", Missing), ("ours_gpt2:not_there", Failed)]
)
def test_absent_contender_is_told_from_a_broken_one(entry, error):
    with pytest.raises(error, match="not_there"):
        Launcher(sys.executable)(Contender("peer", entry))


def test_our_kernels_pass_their_checks_through_the_command_line(tmp_path):
    names = ["replay", "eager", "matmul", "mandelbrot", "emu-matmul", "emu-saxpy"]
    command = [sys.executable, "-m", "benchmarks", "--rounds", "1"]
    command += ["--json", tmp_path / "out.json", "--peers-python", tmp_path / "none"]
    command += [f"--only={name}" for name in names]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("not judged") == len(names)
    outcomes = json.loads((tmp_path / "out.json").read_text())["outcomes"]
    assert list(outcomes) == names
    for ours, *peers in outcomes.values():
        assert ours["measurements"][0]["seconds"] > 0
        assert {peer["status"] for peer in peers} == {"missing"}
