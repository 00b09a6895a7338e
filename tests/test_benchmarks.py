"""The benchmarks refuse wrong results and judge fairly, whatever the speed."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import measurement, workloads
from benchmarks.catalogue import ALL_ROWS
from benchmarks.measurement import Measurement, Missing, WrongResult
from benchmarks.rows import Contender
from benchmarks.runner import Failed, Launcher, run_rows
from benchmarks.table import render
from benchmarks.verdicts import judge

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


def gpt2_verdicts(*, tokens=(1, 2), rss=10**9 - 1, numpy=(1, 2), oracle=None):
    replies = {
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

    run_rows([ROW["eager"]], launch, rounds=2)
    assert turns == ["runtime-core", "Warp", "Warp", "runtime-core"]


@pytest.mark.parametrize(
    ("error", "shown"), [(Missing(), "PoCL: missing"), (Failed(), "PoCL: failed")]
)
def test_row_is_not_judged_without_one_of_its_peers(error, shown):
    (line,) = judged("mandelbrot", {"runtime-core": 1.0, "PoCL": error, "numba": 9.0})
    assert (line.speedup, line.verdict, line.peers[0]) == (None, "not judged", shown)


@pytest.mark.parametrize("error", [Failed(), Missing()])
def test_one_bad_round_of_ours_withdraws_the_time(error):
    replies = {"runtime-core": [1.0, error], "Warp": 9.0}
    (line,) = judged("eager", replies, rounds=3)
    assert (line.ours, line.verdict) == ("failed", "FAILED")


@pytest.mark.parametrize(
    ("change", "speed_tokens_memory"),
    [
        ({}, ["met", "met", "met"]),
        ({"rss": 10**9}, ["met", "met", "MISSED"]),
        ({"tokens": (1, 3)}, ["FAILED"] * 3),
        ({"numpy": (1, 3)}, ["not judged", "met", "met"]),
        ({"oracle": Missing()}, ["not judged"] * 3),
    ],
)
def test_gpt2_targets(change, speed_tokens_memory):
    assert gpt2_verdicts(**change) == speed_tokens_memory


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
