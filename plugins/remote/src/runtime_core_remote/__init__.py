"""The `remote` device, which uses another machine's devices, and its server.

`rc.device("remote://HOST:PORT/DEVICE")` opens one. `connect` and `disconnect` are for
programs that need settings for each server, or want to end a session. A *session* is
one client process's connection to one server, with all that it has made there.
"""

from __future__ import annotations

import os

from runtime_core import Device

__all__ = ["connect", "disconnect"]


def connect(
    address: str,
    *,
    token: str | None = None,
    tls: str | os.PathLike[str] | None = None,
    timeout_s: float | None = None,
) -> list[Device]:
    """Open a session with a server, and return all the devices that it offers.

    The options apply to every later session with this address too, including those
    that `rc.device` opens. If a session is already open, it stays as it is.

    Args:
        address: "HOST:PORT" or "remote://HOST:PORT".
        token: The server's token. The default is `RUNTIME_CORE_TOKEN`.
        tls: Which certificate to trust: pins such as "sha256:…", the path of a PEM file
            of authorities, "system", or "off" for no TLS. The default is
            `RUNTIME_CORE_REMOTE_TLS`, or else "off" on loopback and "system" elsewhere.
        timeout_s: The seconds of silence after which the server counts as lost. The
            default is `RUNTIME_CORE_REMOTE_TIMEOUT`, or else 10.

    Raises:
        ArgumentError: The address or an option is malformed.
        DeviceUnavailable: The server cannot be reached, or refuses the session.
    """
    from runtime_core_remote._client._connect import Access
    from runtime_core_remote._client._open import open_server

    # A file that is named "off" or "system" must not be taken for that word.
    trust = os.path.abspath(tls) if isinstance(tls, os.PathLike) else tls
    return open_server(address, Access(token, trust, timeout_s))


def disconnect(address: str) -> None:
    """End the session with a server, if there is one, and forget `connect`'s options.

    The server drops all queued work, even a running kernel. The session's devices and
    buffers raise `DeviceLost` from then on.

    Args:
        address: "HOST:PORT" or "remote://HOST:PORT".
    """
    from runtime_core_remote._client._open import close_server

    close_server(address)
