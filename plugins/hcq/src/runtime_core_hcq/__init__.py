"""The package of the `cpu` device, which is in `cpu/`.

The device is built on `runtime_core_queues`. That framework's main names can also be
imported from here.
"""

from runtime_core_queues import (
    Encoder,
    HostSignal,
    Patch,
    QueueDriver,
    QueueProgram,
    Submit,
)

__all__ = ["Encoder", "HostSignal", "Patch", "QueueDriver", "QueueProgram", "Submit"]
