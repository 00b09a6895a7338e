"""A short spin before a thread sleeps on a socket."""

from __future__ import annotations

import os
import select
import time

# On loopback, sleeping and waking cost more than all the rest of a small request.
_SPIN_S = 150e-6


def spin(poller: select.poll) -> list[tuple[int, int]]:
    """What `poller` finds within a moment."""
    deadline_s = time.monotonic() + _SPIN_S
    while not (ready := poller.poll(0)) and time.monotonic() < deadline_s:
        os.sched_yield()
    return ready
