"""Decides which addresses a server may dial, since an untrusted client names them."""

from __future__ import annotations

import ctypes
import socket
import sys
from collections.abc import Iterator, Sequence
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_address,
    ip_interface,
    ip_network,
)
from typing import Any

from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._settings import Settings

_Interface = IPv4Interface | IPv6Interface

# A site usually routes between all subnets of its private range, so the whole range
# counts as the server's own network.
_PRIVATE_RANGES = tuple(
    map(ip_network, ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"])
)
_UNIQUE_LOCAL, _SITE_PREFIX_LENGTH = ip_network("fc00::/7"), 48
# Most clouds' metadata services are link-local. These are the others.
_METADATA = set(map(ip_address, ["100.100.100.200", "fd00:ec2::254", "fd20:ce::254"]))
# Where a `sockaddr` of each family holds its address.
_ADDRESS_BYTES: dict[int, slice] = {
    socket.AF_INET: slice(4, 8),
    socket.AF_INET6: slice(8, 24),
}


def require_allowed(
    place: tuple[str, int],
    has_tls: bool,
    client_ip: str,
    interfaces: Sequence[_Interface],
    settings: Settings,
) -> None:
    """Check that the server may dial `place`.

    Raises:
        PermissionError: The address is not allowed.
        ValueError: The host is not an IP address.
    """
    address, rules = wire.parse_ip(place[0]), settings.allow_peer
    if _is_forbidden(address):
        raise PermissionError(
            "no server dials a link-local, metadata, multicast or unspecified address"
        )
    admitting = [r.network for r in rules or () if r and r.admits(address, place[1])]
    if rules is not None and not admitting:
        raise PermissionError("the server's --allow-peer leaves it out")
    if address.is_loopback:
        # A wide rule such as 0.0.0.0/0 does not show that the operator meant loopback.
        if not (wire.is_loopback(client_ip) or any(n.is_loopback for n in admitting)):
            raise PermissionError(
                "that is the server's own loopback, and the client is elsewhere"
            )
        return
    if not (admitting or any(address in own for own in _own_networks(interfaces))):
        raise PermissionError(
            "that is outside the server's own networks, and no --allow-peer names it"
        )
    if not (has_tls or settings.insecure):
        raise PermissionError(
            "that server has no TLS, and the one that dials lacks --insecure"
        )


def _is_forbidden(address: IPv4Address | IPv6Address) -> bool:
    return (
        address.is_link_local
        or address.is_multicast
        or address.is_unspecified  # dialling this reaches loopback
        or ip_address(address.packed) in _METADATA  # this drops an IPv6 zone
    )


def _own_networks(
    interfaces: Sequence[_Interface],
) -> Iterator[IPv4Network | IPv6Network]:
    for interface in interfaces:
        yield interface.network
        yield from (each for each in _PRIVATE_RANGES if interface.ip in each)
        if interface.ip in _UNIQUE_LOCAL:
            yield IPv6Network((interface.ip, _SITE_PREFIX_LENGTH), strict=False)


class _Entry(ctypes.Structure):
    """The start of C's `struct ifaddrs`."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
        ("mask", ctypes.c_void_p),
    )


def list_interfaces() -> list[_Interface]:
    """This machine's addresses with their subnets. The list is empty outside Linux."""
    libc, first, found = ctypes.CDLL(None), ctypes.c_void_p(), []
    if sys.platform != "linux" or libc.getifaddrs(ctypes.byref(first)):
        return []
    following: Any = first.value
    while following:
        entry = _Entry.from_address(following)
        following = entry.next
        family = entry.address and ctypes.c_ushort.from_address(entry.address).value
        if entry.mask and (part := _ADDRESS_BYTES.get(family)):
            address = ctypes.string_at(entry.address, part.stop)[part]
            mask = ctypes.string_at(entry.mask, part.stop)[part]
            found.append(ip_interface((address, int.from_bytes(mask).bit_count())))
    libc.freeifaddrs(first)
    return found
