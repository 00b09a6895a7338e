"""Command queues for any vendor, and the `cpu` device that is built on them.

A vendor writes a `QueueDriver` and an `Encoder`. `docs/queues.md` is the guide.
"""

from runtime_core_hcq._driver import QueueDriver, QueueProgram
from runtime_core_hcq._encoder import Encoder, Patch, Submit
from runtime_core_hcq._hardware import HostSignal

__all__ = ["Encoder", "HostSignal", "Patch", "QueueDriver", "QueueProgram", "Submit"]
