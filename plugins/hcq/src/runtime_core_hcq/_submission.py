"""Handing one replay to several queues, whole or not at all."""

from __future__ import annotations

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from operator import call

from runtime_core.backend import Argument
from runtime_core_hcq._encoder import Submit
from runtime_core_hcq._layout import Layout

MAX_IN_FLIGHT = 256

# Two replays that reached two queues in different orders would wait for each other.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Submitter:
    """Submits the replays of one layout."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # At a billion commands a second, 63 bits last for 290 years.
        self._epochs = itertools.count(layout.stride, layout.stride)
        self._explicit = [d for d in layout.devices if not d.counts_submissions]

    def submit(
        self,
        submits: Sequence[Submit],
        table: tuple[Argument, ...],
        tail: tuple[Argument, ...] = (),
    ) -> list[int]:
        """Returns for each device a timeline value by which the replay has ended."""
        layout = self._layout
        for device, slot, owner in layout.mappings:
            device.map(table[slot.position], owner)  # type: ignore[arg-type]
        # Blocking happens here, where Ctrl-C does no harm. A lost device raises here.
        for device in layout.devices:
            device.timeline.wait(max(0, device.promised() - MAX_IN_FLIGHT + 1))
        with _lock:
            epoch = next(self._epochs)
            timelines = [device.promised() for device in layout.devices]
            positions = [ring.position for ring in layout.rings]
            whole = (*table, epoch, *timelines, *positions, *tail)
            actions: list[Callable[[], object]] = [partial(s, whole) for s in submits]
            for device in self._explicit:
                actions.append(
                    partial(setattr, device, "_promised", device.promised() + 1)
                )
            for ring, count in layout.rings.items():
                actions.append(
                    partial(setattr, ring, "position", ring.position + count)
                )
            actions += [partial(kick.set, epoch) for kick in layout.kicks.values()]
            self._do_all(actions)
            return [device.promised() for device in layout.devices]

    def _do_all(self, actions: list[Callable[[], object]]) -> None:
        # No bytecode runs between native actions, so Ctrl-C cannot come between them.
        done: deque[object] = deque()
        try:
            done.extend(map(call, actions))
        except BaseException as error:
            if 0 < len(done) < len(actions):
                for device in self._layout.devices:
                    device.fail(f"a replay reached only some of its queues: {error!r}")
            raise
