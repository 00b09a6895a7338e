"""The `cpu` device. It also has the names of `runtime_core_queues`, its framework."""

from runtime_core_queues import (
    Encoder,
    HostSignal,
    Patch,
    QueueDriver,
    QueueProgram,
    Submit,
)

__all__ = ["Encoder", "HostSignal", "Patch", "QueueDriver", "QueueProgram", "Submit"]
