"""The flags of `runtime-core serve`."""

from __future__ import annotations

import argparse
import ipaddress
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

_N = TypeVar("_N", int, float)
_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(?:([KMGT])(i?B)?|B)?", re.IGNORECASE)


class PeerRule(NamedTuple):
    network: ipaddress.IPv4Network | ipaddress.IPv6Network
    port: int | None

    def admits(self, address: Any, port: int) -> bool:
        return address in self.network and self.port in (None, port)


@dataclass(frozen=True)
class Settings:
    """One field for each flag. Sizes are in bytes, and times in seconds."""

    device: Sequence[str] | None = None
    host: str = "127.0.0.1"
    port: int = 7411
    tls_cert: Path | None = None
    tls_key: Path | None = None
    insecure: bool = False
    allow_native: bool = False
    cache_dir: Path | None = None
    cache_size: int = 16 << 30
    max_memory: int | None = None
    max_sessions: int = 64
    max_message: int = 16 << 20
    max_ir: int = 4 << 20
    handshake_timeout: float = 5
    client_timeout: float = 60
    watch_stdin: bool = False
    allow_peer: Sequence[PeerRule | None] | None = None
    transport: str = "tcp"

    @staticmethod
    def of(options: argparse.Namespace) -> Settings:
        return Settings(**{f.name: getattr(options, f.name) for f in fields(Settings)})


def _to_nbytes(text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip())):
        raise ValueError
    base = 1000 if (match[3] or "").upper() == "B" else 1024
    return int(float(match[1]) * base ** " KMGT".index((match[2] or " ").upper()))


def _to_rule(text: str) -> PeerRule | None:
    network, _, port = text.partition(",")
    try:
        if text == "none":
            return None
        return PeerRule(ipaddress.ip_network(network), int(port) if port else None)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not `none`, or a network such as 10.1.0.0/16 or 10.1.0.7,7411"
        ) from None


def _ranged(parse: Callable[[str], _N], low: _N, high: _N) -> Callable[[str], _N]:
    def convert(text: str) -> _N:
        try:
            if low <= (value := parse(text)) <= high:
                return value
        except (ValueError, OverflowError):
            pass
        what = "size, such as 512M or 8G," if parse is _to_nbytes else "number"
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a {what} from {low:,} to {high:,}"
        )

    return convert


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Offer devices over the network. Clients need the token in RUNTIME_CORE_TOKEN; "
        "if that is not set here, the server makes a token and prints it."
    )
    add, size = parser.add_argument, _ranged(_to_nbytes, 1, 2**56)
    add(
        "--device",
        action="append",
        metavar="SPEC",
        help="a device to offer; may be repeated (default: the best available)",
    )
    add("--host", help="the address to listen on (default: %(default)s)")
    add(
        "--port",
        type=_ranged(int, 0, 65535),
        help="the port to listen on, or 0 for a free one (default: %(default)s)",
    )
    add("--tls-cert", type=Path, metavar="FILE", help="a certificate chain in PEM form")
    add(
        "--tls-key",
        type=Path,
        metavar="FILE",
        help="the certificate's key, if it is not in the same file",
    )
    add(
        "--insecure",
        action="store_true",
        help="listen and dial beyond loopback without TLS",
    )
    add(
        "--allow-native",
        action="store_true",
        help="accept native source and external calls; with those, a client can do "
        "anything that this process can",
    )
    add(
        "--cache-dir",
        type=Path,
        metavar="DIR",
        help="cache large uploads here; all clients with the token share the cache",
    )
    add(
        "--cache-size",
        type=size,
        metavar="SIZE",
        help="the cache's size limit (default: 16G)",
    )
    add(
        "--max-memory",
        type=size,
        metavar="SIZE",
        help="the limit on a session's buffers on each device (default: all memory)",
    )
    add(
        "--max-sessions",
        type=_ranged(int, 1, 65536),
        metavar="N",
        help="the limit on open sessions (default: %(default)s)",
    )
    add(
        "--max-message",
        type=_ranged(_to_nbytes, 64 << 10, 1 << 30),
        metavar="SIZE",
        help="the limit on one frame of requests, not counting the data of large "
        "uploads (default: 16M)",
    )
    add(
        "--max-ir",
        type=size,
        metavar="SIZE",
        help="the limit on one kernel's IR (default: 4M)",
    )
    add(
        "--handshake-timeout",
        type=_ranged(float, 0.1, 3600),
        metavar="SECONDS",
        help="how long a client has to prove its token (default: %(default)s)",
    )
    add(
        "--client-timeout",
        type=_ranged(float, 0.1, 1_000_000),
        metavar="SECONDS",
        help="a session ends when its client is silent for this long "
        "(default: %(default)s)",
    )
    add(
        "--allow-peer",
        action="append",
        type=_to_rule,
        metavar="NETWORK[,PORT]",
        help="dial other servers only in this network, or `none` at all; may be "
        "repeated "
        "(default: this machine's own networks)",
    )
    add(
        "--transport",
        choices=["tcp", "nixl"],
        help="how data moves to other servers; nixl is used only if both chose it "
        "(default: %(default)s)",
    )
    add("--watch-stdin", action="store_true", help="stop when standard input ends")
    parser.set_defaults(**vars(Settings()))
