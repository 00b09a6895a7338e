"""Command queues for any vendor's hardware. The `cpu` device is built on them.

A vendor writes a `QueueDriver` and an `Encoder`. `docs/plugins/queues.md` is the guide.
"""

from runtime_core_queues._driver import QueueDriver, QueueProgram
from runtime_core_queues._encoder import Encoder, Patch, Submit
from runtime_core_queues._hardware import HostSignal

__all__ = ["Encoder", "HostSignal", "Patch", "QueueDriver", "QueueProgram", "Submit"]
