"""The `remote` device of runtime-core. `docs/devices/remote.md` is the manual."""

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
    """All devices of the server at "HOST:PORT" or "remote://HOST:PORT".

    The options take the place of RUNTIME_CORE_TOKEN, RUNTIME_CORE_REMOTE_TLS and
    RUNTIME_CORE_REMOTE_TIMEOUT for every new session with that address, also through
    `rc.device`. A session that is open stays as it is.

    Raises:
        DeviceUnavailable: The server cannot be reached, or refuses.
    """
    from runtime_core_remote._client._connect import Access
    from runtime_core_remote._client._open import open_server

    # A file that is named "off" or "system" must not be taken for that word.
    trust = os.path.abspath(tls) if isinstance(tls, os.PathLike) else tls
    return open_server(address, Access(token, trust, timeout_s))


def disconnect(address: str) -> None:
    """End the session with a server, if there is one, and forget its options.

    Queued work is dropped, and the server's devices and buffers raise `DeviceLost`.
    """
    from runtime_core_remote._client._open import close_server

    close_server(address)
