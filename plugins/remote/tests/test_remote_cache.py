"""The content cache."""

import hashlib

import numpy as np
import pytest

import runtime_core as rc
from runtime_core_remote import _protocol as wire

NBYTES = 5 << 20


def noise(seed, nbytes=NBYTES):
    return np.random.default_rng(seed).integers(0, 256, nbytes, "u1")


@pytest.fixture
def is_sent(relay_to):
    """Upload in a new session, check the result, and tell whether the data went."""

    def upload(server, host, name="cpu"):
        relay = relay_to(server)
        assert (rc.device(f"{relay.url}/{name}").array(host).numpy() == host).all()
        return len(relay.up) > host.nbytes / 100

    return upload


@pytest.fixture
def cached(lavish_server):
    for entry in lavish_server.cache.iterdir():
        entry.unlink()
    return lavish_server


def test_it_is_off_by_default(server, is_sent):
    assert [is_sent(server, noise(0)) for _ in range(2)] == [True, True]


def test_it_spares_uploads_across_sessions_within_its_bound(cached, is_sent):
    folder = cached.cache
    assert is_sent(cached, noise(0))
    assert is_sent(cached, noise(1), "emu")
    assert not is_sent(cached, noise(1))
    assert not is_sent(cached, noise(0), "emu")
    assert is_sent(cached, noise(2))
    assert is_sent(cached, noise(3, 12 << 20))
    assert sum(path.stat().st_size for path in folder.iterdir()) == 2 * NBYTES
    assert not is_sent(cached, noise(0))
    assert is_sent(cached, noise(1))
    assert not any(path.stat().st_mode & 0o077 for path in folder.glob("*.upload"))


def test_it_gives_only_the_bytes_of_a_digest(cached, is_sent, dial, tmp_path):
    host = noise(0)
    digest = hashlib.sha256(host).digest()
    raw = dial(cached)
    raw.log_in()
    raw.ask(wire.Open, 0)
    raw.send(wire.Allocate(1, 0, NBYTES), wire.Recall(2, (1, 0, NBYTES), digest))
    assert raw.receive() == wire.Answer(2, False)
    raw.send(wire.Upload((1, 0, NBYTES), None, keep=True))
    raw.socket.sendall(noise(1))
    raw.ask(wire.Wait, 0)
    assert is_sent(cached, host)

    with (cached.cache / f"{digest.hex()}.upload").open("r+b") as entry:
        entry.write(b"damage")
    assert [is_sent(cached, host) for _ in range(2)] == [True, False]

    cached.cache.rename(tmp_path / "gone")
    try:
        assert is_sent(cached, host)
    finally:
        cached.cache.mkdir()
