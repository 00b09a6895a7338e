"""A graph runner gets only the nodes that it declares, and the core runs the rest."""

from dataclasses import dataclass

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core.backend import (
    Batch,
    CopyNode,
    Driver,
    FillNode,
    GraphRunner,
    LaunchNode,
    SequentialRunner,
    TransferNode,
    build_runner,
    leading_batch,
)

LOCAL = {LaunchNode, CopyNode, FillNode}


@rc.kernel
def add(x, a):
    x[kl.global_id(0)] += a


def install(monkeypatch, devices, **attributes):
    """Give the devices a greedy runner. Return the node types of its batches."""
    batches = []

    class Greedy(GraphRunner):
        def __init__(self, batch):
            super().__init__(batch)
            batches.append([type(node) for node in batch.nodes])

        @classmethod
        def accepts(cls, first, node):
            return True

        def replay(self, table):
            for node in self.batch.nodes:
                node.run(table)

    runner = type("Runner", (Greedy,), attributes)
    for device in devices:
        monkeypatch.setattr(device.driver, "graph_runner", runner)
    return batches


def test_the_core_runs_what_a_runner_of_launches_leaves(monkeypatch):
    device = rc.device("emu")
    batches = install(monkeypatch, [device], node_types=(LaunchNode,))

    @rc.jit
    def step(x, a):
        add.over(3)(x, a)
        add.over(3)(x, a)
        x[:1].fill(9)
        x[2:].copy_from(x[1:2])
        add.over(3)(x, 1)

    for a in (1, 5):
        x = device.array([10, 20, 30], np.int32)
        step(x, a)
        assert x.numpy().tolist() == [10, 21 + 2 * a, 21 + 2 * a]
    assert batches == [[LaunchNode, LaunchNode], [LaunchNode]]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [[LaunchNode], [LaunchNode]]),
        ({"takes_transfers": True}, [[LaunchNode, TransferNode, LaunchNode]]),
        ({"node_types": (TransferNode,)}, [[TransferNode]]),
    ],
)
def test_a_runner_gets_transfers_only_if_it_asks(monkeypatch, attributes, expected):
    devices = rc.device("emu:0"), rc.device("emu:1")
    batches = install(monkeypatch, devices, **attributes)

    @rc.jit
    def step(x, y):
        add.over(1)(x, 1)
        y.copy_from(x)
        add.over(1)(y, 2)

    x, y = (device.array([10], np.int32) for device in devices)
    step(x, y)
    assert y.numpy().tolist() == [13]
    assert batches == expected


def test_the_two_attributes_agree_in_every_subclass():
    class Transfers(SequentialRunner):
        takes_transfers = True

    class Launches(Transfers):
        node_types = (LaunchNode,)

    class Local(Transfers):
        takes_transfers = False

    assert set(GraphRunner.node_types) == set(Local.node_types) == LOCAL
    assert set(Transfers.node_types) == {*LOCAL, TransferNode}
    assert not Launches.takes_transfers


def test_a_new_kind_of_node_does_not_reach_a_runner_that_declares_nothing(monkeypatch):
    @dataclass
    class NewNode:
        driver: Driver
        target: Driver

    device = rc.device("emu")
    batches = install(monkeypatch, [device])
    nodes = leading_batch([NewNode(device.driver, device.driver)])
    runner, _ = build_runner(Batch(nodes, [], lambda: [()]), lambda: None)
    assert type(runner) is SequentialRunner
    assert batches == []
