"""Command queues for any vendor, and the `cpu` device that is built on them.

A vendor writes a `QueueDriver` and an `Encoder`. `docs/queues.md` is the guide.
"""

from runtime_core_hcq._driver import QueueDriver, QueueProgram
from runtime_core_hcq._encoder import Encoder, Patch, Submit

__all__ = ["Encoder", "Patch", "QueueDriver", "QueueProgram", "Submit"]
