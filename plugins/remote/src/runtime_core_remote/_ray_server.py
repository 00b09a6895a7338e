"""The Ray actor that runs one server as its child process."""

from __future__ import annotations

import datetime
import math
import secrets
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runtime_core_remote import _protocol as wire
from runtime_core_remote._child import start_server
from runtime_core_remote._tls import pin_of


class Access(NamedTuple):
    """What a client needs to reach a server. `tls` is a pin, or "off"."""

    address: str
    token: str
    tls: str


class Server:
    """The server stops when its standard input closes, so it ends with this actor."""

    def start(
        self, device: str, flags: Sequence[str], tls: bool | None, cpus: float
    ) -> Access:
        """Serve on this node's address, with a token and a key that are made here."""
        import ray

        ip, token = ray.util.get_node_ip_address(), secrets.token_urlsafe()
        flags = ["--watch-stdin", f"--device={device}", f"--host={ip}", *flags]
        cards = ray.get_runtime_context().get_accelerator_ids().get("GPU", [])
        variables = {wire.TOKEN_VARIABLE: token, **_confinement(cpus, cards)}
        # The server has read the key by the time that it prints its address.
        with tempfile.TemporaryDirectory() as folder:
            pin = "off"
            if tls or (tls is None and not wire.is_loopback(ip)):
                pin = _write_certificate(pem := Path(folder, "server.pem"))
                flags.append(f"--tls-cert={pem}")
            else:
                flags.append("--insecure")
            self._process, address = start_server(flags, variables)
        # Copy the server's log to the actor's, which Ray collects.
        log = self._process.stdout
        threading.Thread(target=sys.stderr.writelines, args=[log], daemon=True).start()
        return Access(address, token, pin)


def _confinement(cpus: float, cards: Sequence[str]) -> dict[str, str]:
    """Variables that hold a server to its reservation, which Ray does not enforce."""
    threads = str(max(1, math.floor(cpus)))
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, cards)),
        "RUNTIME_CORE_CPU_THREADS": threads,
        # PoCL's thread limit has one name in older releases, and another in newer ones.
        "POCL_MAX_PTHREAD_COUNT": threads,
        "POCL_CPU_MAX_CU_COUNT": threads,
    }


def _write_certificate(path: Path) -> str:
    """Write a new key and a self-signed certificate, and return the pin."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, now = Ed25519PrivateKey.generate(), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=runtime-core")
    # A client that pins the certificate checks neither its name nor its dates.
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now, now
    ).sign(key, None)
    pem = forms.Encoding.PEM
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    )
    return pin_of(certificate.public_bytes(forms.Encoding.DER))
