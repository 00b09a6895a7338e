"""A framework for drivers whose hardware takes commands through queues.

A vendor writes a `QueueDriver` and an `Encoder`. The framework derives eager commands,
waits, events and graphs from them. `docs/plugins/queues.md` is the guide.

- A device has one *compute queue* and any number of *copy queues*. Their numbers are
  called *engines*, and the compute queue is engine 0.
- A *signal* is a 64-bit number that only grows. Queues set signals and wait for them.
- A *submission* hands encoded commands to a queue, with a *table* of the values that
  vary from one submission to the next.
- A device's *timeline* is the signal that counts its finished submissions.
- The devices of one *peer group* can use each other's memory and signals.
- An *arena* is device memory that holds the arguments of a graph's launches.
"""

from runtime_core_queues._driver import QueueDriver, QueueProgram, fixed_operand
from runtime_core_queues._encoder import Encoder, Patch, Submit
from runtime_core_queues._hardware import HostSignal, engine_name

__all__ = [
    "Encoder",
    "HostSignal",
    "Patch",
    "QueueDriver",
    "QueueProgram",
    "Submit",
    "engine_name",
    "fixed_operand",
]
