"""`python isolate.py COMMAND…` runs a command where Ray can reach only loopback.

Left alone, Ray looks for the machine's outside address, asks cloud metadata services
and sends usage statistics. The command gets a network that has nothing but `lo`, and
process ids of its own, so whatever it leaves running ends with it.
"""

import fcntl
import http.server
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

# The exit status where no namespace can be made.
CANNOT_ISOLATE = 77
# For `ray.init`, or for each node of a `ray.cluster_utils.Cluster`.
NODE = {
    "node_ip_address": "127.0.0.1",
    "num_gpus": 0,
    "resources": {"TPU": 0},
    "include_dashboard": False,
}

_INSIDE = "--inside"
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1


class _Sink(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()


def require_isolation():
    """Call this before Ray starts."""
    names = [name for _, name in socket.if_nameindex()]
    with socket.socket() as probe:
        flags = [
            fcntl.ioctl(probe, _SIOCGIFFLAGS, struct.pack("16s24x", n.encode()))
            for n in names
        ]
    up = [n for n, f in zip(names, flags, strict=True) if f[16] & _IFF_UP]
    if up != ["lo"] or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise SystemExit(f"run this through {__file__}")


def _enter(command):
    unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    unshare += ["--map-root-user"] * bool(os.geteuid())
    if not shutil.which("unshare") or subprocess.call([*unshare, "true"]):
        print("no network namespace can be made here", file=sys.stderr)
        return CANNOT_ISOLATE
    os.execvp("unshare", [*unshare, sys.executable, __file__, _INSIDE, *command])


def _run(command):
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    sink = http.server.HTTPServer(("127.0.0.1", 0), _Sink)
    threading.Thread(target=sink.serve_forever, daemon=True).start()
    # Ray's sockets lie below it, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{sink.server_port}/",
        }
        process = subprocess.Popen(command, env=inherited | variables)
        # As the first process here, this one inherits every orphan.
        while (ended := os.wait())[0] != process.pid:
            pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    is_inside = sys.argv[1:2] == [_INSIDE]
    sys.exit(_run(sys.argv[2:]) if is_inside else _enter(sys.argv[1:]))
