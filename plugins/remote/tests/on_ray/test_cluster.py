"""A real Ray cluster of two nodes, on loopback."""

import gc
import os
import re
import signal
import socket
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from pathlib import Path

import isolate
import numpy as np
import pytest

isolate.require_isolation()

import ray  # noqa: E402
import ray.cluster_utils  # noqa: E402

import runtime_core as rc  # noqa: E402
from runtime_core_remote.ray import Cluster, Request  # noqa: E402

ROOT = Path(__file__).parents[4]


def node(**resources):
    """Ray's arguments for a node with two processors, and resources of our own."""
    own = isolate.NODE["resources"] | resources
    return isolate.NODE | {
        "num_cpus": 2,
        "resources": own,
        "object_store_memory": 80 << 20,
    }


@pytest.fixture(scope="module")
def nodes():
    cluster = ray.cluster_utils.Cluster(
        initialize_head=True, head_node_args=node(head=1)
    )
    yield cluster
    cluster.shutdown()


@pytest.fixture(scope="module")
def second(nodes):
    # Ray only counts a node's GPUs, so it can be given one that is not there.
    return nodes.add_node(**node(far=1) | {"num_gpus": 1})


@pytest.fixture(scope="module")
def joined(nodes, second):
    ray.init(nodes.address, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


def servers():
    """The command and environment of each server and worker, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"\0serve\0" in (command := (folder / "cmdline").read_bytes()):
                found[int(folder.name)] = command + (folder / "environ").read_bytes()
    return found


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


@pytest.fixture(autouse=True)
def _nothing_is_left():
    yield
    eventually(lambda: not servers())
    if ray.is_initialized():
        eventually(lambda: ray.available_resources() == ray.cluster_resources())


def total(devices):
    x = rc.split(np.arange(6).reshape(2, 3), devices)
    return [
        part.numpy().tolist() for part in rc.jit(lambda x: rc.all_reduce(x))(x).parts
    ]


def test_with_no_cluster_none_is_started():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        closed = f"127.0.0.1:{unused.getsockname()[1]}"
    for address in (None, closed, "local"):
        with pytest.raises(rc.DeviceUnavailable, match="there is no Ray cluster"):
            Cluster(["cpu"], address=address)
    assert not ray.is_initialized()


def test_a_client_that_is_killed_leaves_nothing_running(nodes):
    script = (
        "from runtime_core_remote.ray import Cluster\n"
        f"devices = Cluster(['cpu'], address={nodes.address!r})\n"
        "print(devices[0].array([7]).numpy(), flush=True)\n"
        "import signal; signal.pause()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE
    ) as client:
        try:
            assert b"[7]\n" in iter(client.stdout.readline, b"")
            assert servers()
        finally:
            client.send_signal(signal.SIGKILL)


def test_devices_last_until_their_own_cluster_is_closed(nodes):
    first = Cluster("cpu", address=nodes.address)
    second = weakref.ref(Cluster("cpu"))
    gc.collect()
    first.close()
    assert second()[0].array([7]).numpy() == [7]
    second().close()
    assert not ray.is_initialized()


@pytest.mark.usefixtures("joined")
@pytest.mark.parametrize("tls", [None, True])
def test_one_step_runs_on_a_server_on_each_node(tls):
    with Cluster(["cpu", "cpu"], strategy="STRICT_SPREAD", tls=tls) as devices:
        assert total(devices) == [[[3, 5, 7]]] * 2
        places = {re.search(rb"RAY_RAYLET_PID=(\d+)", e)[1] for e in servers().values()}
        tokens = {re.search(rb"_TOKEN=([\w-]+)", e)[1] for e in servers().values()}
        assert len(places) == len(tokens) == 2
        assert {b"--tls-cert" in each for each in servers().values()} == {bool(tls)}
        assert os.environ.get("RUNTIME_CORE_TOKEN", "").encode() not in tokens
        assert devices[:] == [rc.device(device.name) for device in devices]
        x = devices[1].zeros(1)
    with pytest.raises(rc.DeviceLost):
        x.numpy()


@pytest.mark.usefixtures("joined")
@pytest.mark.parametrize(("cpus", "threads"), [(0.5, 1), (1, 1), (2, 2)])
def test_a_server_keeps_to_its_reservation(cpus, threads):
    with Cluster([Request("cpu", {"CPU": cpus, "far": 1})]):
        found = servers().values()
        assert found
        for variables in found:
            assert b"\0RUNTIME_CORE_CPU_THREADS=%d\0" % threads in variables
            assert b"\0CUDA_VISIBLE_DEVICES=\0" in variables


@pytest.mark.usefixtures("joined")
def test_a_card_is_one_of_rays_gpus():
    with pytest.raises(
        rc.DeviceUnavailable, match=r"cuda did not start: .*cuda.* is unavail"
    ):
        Cluster(["cuda"])
    with Cluster([Request("emu", {"GPU": 1})]) as devices:
        assert devices[0].name.endswith("/emu:0")
        assert all(b"CUDA_VISIBLE_DEVICES=99\0" in e for e in servers().values())
        with pytest.raises(
            rc.DeviceUnavailable, match=r"1 of GPU \(it has 1, 0 free\)"
        ):
            Cluster(["cuda"], timeout_s=1)


@pytest.mark.usefixtures("joined")
@pytest.mark.parametrize(
    ("requests", "options", "message"),
    [
        (["cuda"] * 3, {}, r"cannot give 3 of GPU \(it has 1, 1 free\)"),
        ([Request("cpu", {"fpga": 1})], {}, r"1 of fpga \(it has 0"),
        (["cpu"] * 3, {"strategy": "STRICT_SPREAD"}, "its 2 nodes cannot hold"),
    ],
    ids=["too few", "none", "nodes"],
)
def test_a_request_that_cannot_be_met_says_what_is_missing(requests, options, message):
    with pytest.raises(rc.DeviceUnavailable, match=f"within 1 s: .*{message}"):
        Cluster(requests, timeout_s=1, **options)


@pytest.mark.parametrize(
    ("requests", "options", "message"),
    [
        ([], {}, "at least one device"),
        (["cuda:1"], {}, "Ray chooses the card"),
        (["?"], {}, "not a device spec"),
        (["cpu"], {"strategy": "spread"}, "'SPREAD'"),
        (["cpu"], {"timeout_s": 0}, "above 0"),
    ],
)
def test_a_mistake_is_named(requests, options, message):
    with pytest.raises(rc.ArgumentError, match=message):
        Cluster(requests, **options)


@pytest.mark.usefixtures("joined")
def test_the_guides_example_runs():
    page = (ROOT / "docs/devices/clusters.md").read_text("utf-8")
    (example,) = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec(example.replace('"cuda"', '"cpu"'), names := {})
    assert names["total"].tolist() == [[3, 5, 7]]


@pytest.mark.usefixtures("joined")
def test_a_node_that_dies_is_replaced(nodes, second):
    with Cluster([Request("cpu", {"head": 1}), Request("cpu", {"far": 1})]) as devices:
        near, far = devices
        kept, lost = near.array([1]), far.array([2])
        nodes.remove_node(second)
        with pytest.raises(rc.DeviceLost, match=far.name.split("/")[2]):
            eventually(lambda: not lost.numpy().any())
        nodes.add_node(**node(far=1))
        new = devices.replace(far)
        assert list(devices) == [near, new]
        assert (total(devices), kept.numpy()) == ([[[3, 5, 7]]] * 2, [1])
        with pytest.raises(rc.ArgumentError, match="not a device of this cluster"):
            devices.replace(far)
