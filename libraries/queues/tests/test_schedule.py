"""Checks the scheduler alone, by finding which of its actions must precede which."""

import itertools
import random
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import pytest

from runtime_core.backend import BatchRefused
from runtime_core_queues._schedule import (
    Announce,
    Command,
    DeviceTraits,
    Queue,
    Run,
    Wait,
    schedule,
)


class Ring(NamedTuple):
    name: object
    depth: int


def pair(source, target, depth=8):
    return tuple(Ring((source, target, part), depth) for part in ("send", "receive"))


def copy(source, target, after=(), rings=None):
    return Command(source, target, after, for_engine=True, rings=rings)


def places(commands, hardware):
    programs = schedule(commands, hardware)
    runs = {s: q for q, actions in programs.items() for s in actions if type(s) is Run}
    return [runs[run] for run in sorted(runs)]


@pytest.mark.parametrize(
    ("engines", "expected"),
    [((1, 1), Queue(0, 1)), ((0, 1), Queue(1, 1)), ((0, 0), Queue(0, 0))],
)
def test_a_copy_prefers_the_sources_engine_then_the_destinations(engines, expected):
    assert places([copy(0, 1)], [DeviceTraits(0, n, True) for n in engines]) == [
        expected
    ]


def test_copies_to_different_destinations_spread_over_the_queues():
    found = places([copy(0, d) for d in (3, 1, 3, 2)], [DeviceTraits(0, 2, True)] * 4)
    assert [queue.engine for queue in found] == [1, 2, 1, 1]


def test_a_copy_between_groups_has_an_end_in_each():
    hardware = [DeviceTraits("a", 1, True), DeviceTraits("b", 0, True)]
    assert places([copy(0, 1, (), pair("a", "b"))], hardware) == [Queue(1), Queue(0, 1)]


@pytest.mark.parametrize("engines", [0, 1])
def test_the_hosts_queues_never_copy_another_vendors_memory(engines):
    hardware = [
        DeviceTraits("host", 1, True, is_host=True),
        DeviceTraits("a", engines, True),
    ]
    assert places([copy(0, 1), copy(1, 0)], hardware) == [Queue(1, engines)] * 2


def test_a_doorbell_passes_on_what_the_last_to_ring_it_waited_for():
    hardware = [
        DeviceTraits("a", 2, True),
        DeviceTraits("b", 0, True),
        DeviceTraits("b", 0, True),
    ]
    sends = [copy(0, target, [0], pair("a", "b")) for target in (1, 2)]
    programs = schedule([Command(0, 0), *sends], hardware)
    assert programs[Queue(0, 1)] == [Wait(Queue(0), 2), Run(1, "send"), Announce(1)]
    assert programs[Queue(0, 2)] == [Run(2, "send"), Announce(1)]


def test_a_receive_passes_on_what_its_sender_had_seen():
    hardware = [
        DeviceTraits("a", 0, True),
        DeviceTraits("b", 0, True),
        DeviceTraits("a", 0, True),
    ]
    trip = [copy(0, 1, (), pair("a", "b")), copy(1, 2, (), pair("b", "a"))]
    programs = schedule([Command(0, 0), *trip, Command(2, 2, [0])], hardware)
    assert programs[Queue(2)] == [Run(2, "receive"), Run(3)]


def test_a_hazard_between_groups_is_refused():
    hardware = [DeviceTraits("a", 1, True), DeviceTraits("b", 1, True)]
    with pytest.raises(BatchRefused):
        schedule([Command(0, 0), Command(1, 1, [0])], hardware)


def random_graph(seed, groups):
    """Random commands and devices. The first of several groups may be the host."""
    chance = random.Random(seed)
    has_host, depth = groups > 1 and chance.random() < 0.3, chance.randint(1, 3)
    hardware = [
        DeviceTraits(g, chance.randrange(3), chance.random() < 0.5, has_host and not g)
        for g in chance.choices(range(groups), k=chance.randint(groups, 4))
    ]
    commands = []
    for i in range(chance.randint(1, 12)):
        source, target = (chance.randrange(len(hardware)) for _ in "ab")
        command = (
            copy(source, target) if chance.random() < 0.6 else Command(target, target)
        )
        first, second = (hardware[device] for device in command[:2])
        if first.peer_group != second.peer_group and first.is_host == second.is_host:
            rings = pair(first.peer_group, second.peer_group, depth)
            command = command._replace(rings=rings)
        commands.append(command)
        near = [j for j in range(i) if hazards(commands, hardware, j, i)]
        after = chance.sample(near, min(len(near), chance.randrange(4)))
        commands[i] = command._replace(after=after)
    return commands, hardware


def parts(commands, i):
    """A command's runs, each with the devices whose memory it touches."""
    source, target = commands[i][:2]
    if commands[i].rings:
        return [(Run(i, "send"), {source}), (Run(i, "receive"), {target})]
    return [(Run(i), {source, target})]


def hazards(commands, hardware, earlier, later):
    """The runs of two commands that meet in a peer group, and do not both only read."""
    return [
        (first, second)
        for first, own in parts(commands, earlier)
        for second, other in parts(commands, later)
        if {hardware[d].peer_group for d in own}
        & {hardware[d].peer_group for d in other}
        and {first.part, second.part} != {"send"}
    ]


def ring_order(commands):
    """Pairs of moments that a transport orders."""
    runs = defaultdict(list)
    for i, command in enumerate(commands):
        for ring, (run, _) in zip(
            command.rings or (), parts(commands, i), strict=False
        ):
            runs[ring].append(run)
            yield ("post", Run(i, "send")), ("start", run)
            moments = "post", "start", "end", "completion", "passed"
            yield from itertools.pairwise((moment, run) for moment in moments)
    for ring, own in runs.items():
        for first, second in itertools.pairwise(own):
            yield from (((m, first), (m, second)) for m in ("post", "completion"))
        for first, second in zip(own, own[ring.depth :], strict=False):
            yield ("completion", first), ("post", second)


def queue_order(queue, actions, in_order):
    """Pairs of moments that a queue orders."""
    # What holds up the next action, and what must end before a signal or a posting.
    last, begun = ("top", queue), [("top", queue)]
    for i, action in enumerate([*actions, "timeline"]):
        yield last, (last := (queue, i))
        if type(action) is Wait:
            yield ("signal", *action), last
        elif type(action) is not Run:
            point = action if action == "timeline" else action.point
            yield from ((each, ("signal", queue, point)) for each in [*begun, last])
        elif action.part == "whole":
            moments = ((moment, action) for moment in ("start", "end", "passed"))
            yield from itertools.pairwise([last, *moments])
            begun.append(("passed", action))
            last = begun[-1] if in_order else last
        else:
            yield from ((each, ("post", action)) for each in [*begun, last])
            begun.append(last := ("passed", action))


def is_ordered(commands, hardware, programs):
    """Whether the programs order every hazard, and every run within its replay."""
    later = defaultdict(list)
    orders = [
        queue_order(q, s, hardware[q.device].in_order) for q, s in programs.items()
    ]
    for first, second in itertools.chain(ring_order(commands), *orders):
        later[first].append(second)

    @cache
    def after(moment):
        return {moment}.union(*map(after, later[moment]))

    pairs = []
    for i, command in enumerate(commands):
        for earlier in command.after:
            runs = hazards(commands, hardware, earlier, i)
            pairs += [(("end", first), ("start", second)) for first, second in runs]
        for run, devices in parts(commands, i):
            for compute in map(Queue, devices):
                pairs.append((("top", compute), ("start", run)))
                pairs.append((("passed", run), ("signal", compute, "timeline")))
    return all(second in after(first) for first, second in pairs)


@pytest.mark.parametrize("groups", [1, 2, 3])
@pytest.mark.parametrize("count", [60, pytest.param(4000, marks=pytest.mark.long)])
def test_every_wait_and_every_signal_is_needed_and_they_suffice(count, groups):
    removed = 0
    for seed in range(count):
        commands, hardware = random_graph(seed, groups)
        programs = schedule(commands, hardware)
        assert is_ordered(commands, hardware, programs), seed
        for queue, actions in programs.items():
            for i in (i for i, action in enumerate(actions) if type(action) is not Run):
                fewer = programs | {queue: actions[:i] + actions[i + 1 :]}
                assert not is_ordered(commands, hardware, fewer), (seed, queue, i)
                removed += 1
    assert removed > 5 * count
