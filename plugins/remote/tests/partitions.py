"""Three hosts, each in a network namespace, and cuts between them made by nftables.

Run it through `on_ray/isolate.py`. This process is the client and the hosts' router.
"""

import gc
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
from on_ray.isolate import require_isolation

import runtime_core as rc
from runtime_core_conformance.cases.kernels import plus
from runtime_core_remote import connect, disconnect

TIMEOUT_S = 3


def shell(script, inside=None):
    enter = ["nsenter", f"--target={inside.pid}", "--net"] if inside else []
    subprocess.run([*enter, "sh", "-ec", script], check=True)


def start_host(number):
    ip, router = f"192.0.2.{4 * number + 2}", f"192.0.2.{4 * number + 1}"
    serve = (
        f"{sys.executable} -m runtime_core serve --device=cpu --insecure --host={ip}"
    )
    # The first is only dialled, as the others lie outside its own network.
    serve += " --allow-peer=192.0.2.0/24" * bool(number)
    host = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", f"echo; read go; exec {serve}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    host.stdout.readline()
    shell(
        f"ip link add to{number} type veth peer name eth0 netns {host.pid};"
        f"ip addr add {router}/30 dev to{number}; ip link set to{number} up"
    )
    shell(
        f"ip addr add {ip}/30 dev eth0; ip link set eth0 up; ip link set lo up;"
        f"ip route add default via {router}",
        host,
    )
    host.stdin.close()
    host.stdout.readline()
    host.ip, host.address = ip, f"{ip}:7411"
    return host


def cut(host, *others):
    """Drop what reaches a host from the others, or else from anywhere."""
    rules = [f"ip saddr {other.ip} drop;" for other in others] or ["drop;"]
    chain = f"chain c {{ type filter hook input priority 0; {' '.join(rules)} }}"
    shell(f"nft 'table ip cut {{ {chain}; }}'", host)


def heal(host):
    shell("nft delete table ip cut", host)


def open_host(host):
    return connect(host.address, tls="off", timeout_s=TIMEOUT_S)[0]


def require_loss(wait, host):
    start_s = time.monotonic()
    with pytest.raises(rc.DeviceLost, match=host.address):
        wait()
    assert time.monotonic() - start_s < 2 * TIMEOUT_S


def main():
    require_isolation()
    warnings.simplefilter("error", RuntimeWarning)
    os.environ["RUNTIME_CORE_TOKEN"] = "partitions"
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    first, second, third = hosts = [start_host(number) for number in range(3)]
    a, b, c = map(open_host, hosts)
    step = rc.jit(lambda x, *path: plus(plus(plus(x, 1).to(path[0]), 1).to(path[1]), 1))
    x, kept = a.zeros(1 << 22, "i4"), b.array([7])
    assert step(x, b, c)[-1].numpy() == 3

    # Two hosts lose each other, and the client loses neither.
    cut(second, first)
    require_loss(step(x, b, c).numpy, first)
    assert (x[0].numpy(), kept.numpy()[0]) == (0, 7)
    heal(second)
    require_loss(b.synchronize, first)
    assert step(x, b, c)[-1].numpy() == 3

    # A host is cut off from all, and comes back with a fresh session.
    gc.collect()  # errors hold the step's buffers, and new ones would wait for the host
    cut(first)
    require_loss(step(x, b, c).numpy, first)
    require_loss(a.synchronize, first)
    assert kept.numpy()[0] == 7
    heal(first)
    assert step(open_host(first).zeros(4, "i4"), b, c)[-1].numpy() == 3

    # Hosts that never could reach each other.
    disconnect(third.address)
    cut(third, second)
    with pytest.warns(RuntimeWarning, match="cannot reach each other"):
        assert kept.to(open_host(third)).numpy()[0] == 7
    print("all is well")


if __name__ == "__main__":
    main()
