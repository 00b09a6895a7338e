"""The scheduler alone, against reachability in the graph of its steps."""

import random
from collections import defaultdict

import pytest

from runtime_core.backend import BatchRefused
from runtime_core_hcq._schedule import (
    Announce,
    Command,
    Hardware,
    Queue,
    Run,
    Wait,
    schedule,
)


def copy(source, target, after=()):
    return Command(source, target, after, for_engine=True)


def places(commands, hardware):
    programs = schedule(commands, hardware)
    runs = {s: q for q, steps in programs.items() for s in steps if type(s) is Run}
    return [runs[run] for run in sorted(runs)]


@pytest.mark.parametrize(
    ("engines", "expected"),
    [((1, 1), Queue(0, 1)), ((0, 1), Queue(1, 1)), ((0, 0), Queue(0, 0))],
)
def test_a_copy_prefers_the_sources_engine_then_the_destinations(engines, expected):
    assert places([copy(0, 1)], [Hardware(0, n, True) for n in engines]) == [expected]


def test_copies_to_different_destinations_spread_over_the_queues():
    found = places([copy(0, d) for d in (3, 1, 3, 2)], [Hardware(0, 2, True)] * 4)
    assert [queue.engine for queue in found] == [1, 2, 1, 1]


def test_a_copy_between_groups_has_an_end_in_each():
    hardware = [Hardware("a", 1, True), Hardware("b", 0, True)]
    assert places([copy(0, 1)], hardware) == [Queue(1, 0), Queue(0, 1)]


def test_a_hazard_between_groups_is_refused():
    hardware = [Hardware("a", 1, True), Hardware("b", 1, True)]
    with pytest.raises(BatchRefused):
        schedule([Command(0, 0), Command(1, 1, [0])], hardware)


def random_graph(seed):
    chance = random.Random(seed)
    hardware = [
        Hardware(0, chance.randrange(3), chance.random() < 0.5)
        for _ in range(chance.randint(1, 4))
    ]
    commands = []
    for i in range(chance.randint(1, 12)):
        source, target = (chance.randrange(len(hardware)) for _ in "ab")
        after = chance.sample(range(i), min(i, chance.randrange(4)))
        is_copy = chance.random() < 0.5
        commands.append(Command(source, target if is_copy else source, after, is_copy))
    return commands, hardware


def unordered(commands, hardware, programs):
    """The pairs that must be ordered, and that the programs do not order."""
    later = defaultdict(set)
    for queue, steps in programs.items():
        # What has started or been passed so far, and what must end before a signal.
        passed, ended = ("top", queue), [("top", queue)]
        if not queue.engine:
            later["join", queue.device].add(passed)
        for i, step in enumerate([*steps, "end"]):
            here = queue, i
            later[passed].add(here)
            if type(step) is Run:
                later[here].add(("start", step.command))
                later["start", step.command].add(end := ("end", step.command))
                ended.append(end)
                passed = end if hardware[queue.device].in_order else here
            elif type(step) is Wait:
                later["signal", *step].add(here)
                passed = here
            else:
                for earlier in ended:
                    later[earlier].add(here)
                later[here].add(
                    ("timeline", queue)
                    if step == "end"
                    else ("signal", queue, step.point)
                )

    def reaches(start, goal):
        seen, pending = set(), [start]
        while pending:
            pending += later[node := pending.pop()] - seen
            seen |= later[node]
        return goal in seen

    pairs = []
    for i, command in enumerate(commands):
        pairs += [(("end", earlier), ("start", i)) for earlier in command.after]
        for device in command[:2]:
            pairs += [(("join", device), ("start", i))]
            pairs += [(("end", i), ("timeline", Queue(device)))]
    return [pair for pair in pairs if not reaches(*pair)]


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.long)])
def test_every_wait_and_every_signal_is_needed_and_they_suffice(count):
    removed = 0
    for seed in range(count):
        commands, hardware = random_graph(seed)
        programs = schedule(commands, hardware)
        assert not unordered(commands, hardware, programs), seed
        for queue, steps in programs.items():
            for i in (
                i for i, step in enumerate(steps) if type(step) in (Wait, Announce)
            ):
                fewer = programs | {queue: steps[:i] + steps[i + 1 :]}
                assert unordered(commands, hardware, fewer), (seed, queue, steps[i])
                removed += 1
    assert removed > 5 * count
