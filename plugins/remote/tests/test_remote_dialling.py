"""Whom a server dials. Foreign addresses go only to a function that opens no socket."""

import socket
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_interface

import pytest

from runtime_core_remote import _protocol as wire
from runtime_core_remote import connect, disconnect
from runtime_core_remote._server._dialling import list_interfaces, require_allowed
from runtime_core_remote._server._settings import Settings, _to_rule

OWN = ["127.0.0.1/8", "10.1.2.3/24", "192.0.2.9/28", "fd12:1:1:1::5/64", "fe80::5/64"]
ANYWHERE = ["0.0.0.0/0", "::/0"]


def refusal(ip, port=7411, client="10.1.2.4", rules=(), has_tls=True, insecure=False):
    settings = Settings(allow_peer=[*map(_to_rule, rules)] or None, insecure=insecure)
    try:
        require_allowed(
            (ip, port), has_tls, client, [*map(ip_interface, OWN)], settings
        )
    except PermissionError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    "ip", ["10.1.2.7", "10.200.0.1", "::ffff:10.1.2.7", "192.0.2.15", "fd12:1:1:2::1"]
)
def test_by_default_a_server_dials_its_own_networks(ip):
    assert not refusal(ip)


@pytest.mark.parametrize(
    "ip", ["192.0.2.16", "192.168.0.1", "11.0.0.1", "fd12:1:2::1", "2001:db8::1"]
)
def test_other_networks_need_a_rule(ip):
    assert "own networks" in refusal(ip)
    assert "own networks" in refusal(ip, client="127.0.0.1")
    assert not refusal(ip, rules=[ip])


@pytest.mark.parametrize("rules", [(), ANYWHERE, ["169.254.0.0/16", "fe80::/10"]])
@pytest.mark.parametrize(
    "ip",
    [
        *("169.254.169.254", "::ffff:169.254.0.1", "fe80::1", "fe80::1%eth0"),
        *("0.0.0.0", "::", "::ffff:0.0.0.0", "224.0.0.1", "ff02::1"),
        *("100.100.100.200", "fd00:ec2::254", "fd00:ec2::254%1"),
    ],
)
def test_some_addresses_are_never_dialled(ip, rules):
    assert "no server dials" in refusal(ip, client="127.0.0.1", rules=rules)


@pytest.mark.parametrize("ip", ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1"])
def test_loopback_is_for_local_clients_unless_a_rule_names_it(ip):
    assert "client is elsewhere" in refusal(ip)
    assert "client is elsewhere" in refusal(ip, rules=ANYWHERE)
    assert not refusal(ip, rules=["127.0.0.0/8", "::1"])
    assert not refusal(ip, client="::ffff:127.0.0.1", has_tls=False)


def test_rules_replace_the_default():
    assert not refusal("198.51.100.1", rules=["198.51.100.1,7411"])
    assert "leaves it out" in refusal("198.51.100.1", 22, rules=["198.51.100.1,7411"])
    assert "leaves it out" in refusal("10.1.2.7", rules=["198.51.100.0/24"])
    assert "leaves it out" in refusal("127.0.0.1", client="::1", rules=["none"])


def test_a_peer_without_tls_needs_an_insecure_server():
    assert "--insecure" in refusal("10.1.2.7", has_tls=False)
    assert not refusal("10.1.2.7", has_tls=False, insecure=True)


@pytest.mark.parametrize("host", ["localhost", "127.1", "0x7f000001", ""])
def test_a_server_looks_up_no_name(host):
    with pytest.raises(ValueError, match="IPv4 or IPv6 address"):
        refusal(host)


def test_the_machines_interfaces_are_found():
    assert ip_interface("127.0.0.1/8") in list_interfaces()


@pytest.fixture
def stranger():
    """Listens on loopback, and says nothing by itself."""
    with socket.create_server(("127.0.0.1", 0)) as sock:
        sock.settimeout(30)
        yield sock


@pytest.mark.parametrize("echoes", [False, True])
def test_another_service_gets_nothing_that_the_client_chose(
    server, dial, stranger, echoes
):
    def listen():
        heard = b""
        with stranger.accept()[0] as sock:
            while data := sock.recv(4096):
                heard += data
                sock.sendall(data * echoes)
        return heard

    caller, place = dial(server), stranger.getsockname()
    caller.log_in()
    ticket = wire.Ticket(b"the client's choice!", b"", place, "sha256:0", "tcp")
    with ThreadPoolExecutor(1) as pool:
        heard = pool.submit(listen)
        caller.send(wire.Dial(1, "host", 4, ticket, place))
        assert "cannot dial" in caller.receive().problem.message
        assert heard.result() == wire.GREETING.pack(wire.PEER_MAGIC, wire.VERSION)


def test_a_ticket_outlasts_a_silent_first_address(server, dial, stranger):
    host, caller = dial(server), dial(server)
    for each in (host, caller):
        each.log_in()
    host.send(wire.Invite(1, "caller", 1000))
    kind, name, secret, place, *rest = host.receive().value
    ticket = [kind, name, secret, stranger.getsockname(), *rest]
    caller.ask(wire.Dial, "host", 1000, ticket, place)


def test_a_client_reaches_a_host_by_its_second_address(
    server, stranger, monkeypatch, cleanup
):
    places = [stranger.getsockname(), ("127.0.0.1", server.port)]
    found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", place) for place in places]
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: found)
    cleanup.callback(disconnect, address := f"two.invalid:{server.port}")
    assert connect(address, timeout_s=6)[0].array([1]).numpy()[0] == 1
