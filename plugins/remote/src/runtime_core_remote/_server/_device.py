"""One device, as one session may use it."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import runtime_core as rc
from runtime_core.backend import HOST, Lowerer, Marker, Record, View
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._alerts import Alerts
from runtime_core_remote._server._damage import Damage
from runtime_core_remote._server._problems import describe, sendable
from runtime_core_remote._server._reserve import Reserve
from runtime_core_remote._server._settings import Settings
from runtime_core_remote._server._stream import Stream

_PART_NBYTES = 4 << 20
# A smaller upload is queued, and a larger one waits so that it can land in place.
_MIN_DIRECT_NBYTES = 256 << 10
_MAX_LATE_ANSWERS = 1024


class Device:
    """
    Attributes:
        capabilities: Those that the operator lets clients have.
        records_in_use: By id, those that work since the last wait may have written.
        suppliers: The session's devices that have copied to another. All share it.
    """

    def __init__(
        self,
        index: int,
        name: str,
        settings: Settings,
        stream: Stream,
        alerts: Alerts,
        suppliers: set[Device],
    ) -> None:
        self.alerts, self.suppliers = alerts, suppliers
        self.index, self.name, self.driver = index, name, rc.device(name).driver
        self._stream, self._max_nbytes = stream, settings.max_memory
        own = self.driver.capabilities
        self._is_host = own.dlpack_device == HOST
        # Lines are printed through the record, as they belong to the client.
        self.capabilities = replace(own, native=own.native - {"print"})
        if not settings.allow_native:
            self.capabilities = replace(
                self.capabilities, source_language=None, external_calls=False
            )
        self.lowerer = Lowerer(self.capabilities, name)
        self.records_in_use: dict[int, Record] = {}
        self.damage, self.reserve = Damage(), Reserve(self.driver)
        self._used_nbytes = 0
        self._opened = self.driver.mark()
        self._waiter = ThreadPoolExecutor(1)
        self._late: deque[tuple[Future[None], Marker | None]] = deque()

    def allocate(self, nbytes: int) -> Any:
        """A handle to zeros, whatever the memory held before."""
        total = self._used_nbytes + nbytes
        if self._max_nbytes:
            what = "the session's buffers"
            wire.require_within(total, self._max_nbytes, what, "--max-memory")
        try:
            if total > (self.capabilities.memory_nbytes or total):
                raise MemoryError
            handle = self.reserve.allocate(nbytes)
        except MemoryError:
            raise rc.OutOfMemory(f"the server's {self.name} is out of memory") from None
        self._used_nbytes = total
        self.driver.fill(View(handle, 0, nbytes, (nbytes,)), b"\0")
        return handle

    def free(self, handle: Any, nbytes: int) -> None:
        self.finish()
        self.damage.forget(handle)
        self.driver.free(handle, nbytes)
        self._used_nbytes -= nbytes

    def finish(self) -> None:
        """Wait for all work, and send its late answers and then its reports."""
        self.report()
        self.records_in_use.clear()

    def report(self) -> None:
        """Like `finish`, in the middle of a replay that goes on with its records."""
        self.driver.wait()
        while self._late:
            self._late.popleft()[0].result()
        for id, record in self.records_in_use.items():
            if words := record.take():
                text, warning, fault = self.lowerer.report(words)
                problem = describe(fault) if fault else None
                self._stream.send(wire.Report(id, sendable(text), warning, problem))
                if fault:
                    self.alerts.follow_report()

    def report_suppliers(self) -> None:
        """After a wait: report on those that show a fault, and wait for no other."""
        for other in self.suppliers:
            if other is not self and other._find_faults(other.records_in_use):
                other.report()

    def wait(self) -> None:
        """Like `finish`, for a client that must hear if work has been skipped."""
        self.finish()
        self.damage.require_none()

    def mark(self, id: int) -> None:
        self.damage.require_none()
        marker, alerts = self.driver.mark(), self.alerts.count
        records = dict(self.records_in_use)
        others = [
            (d, dict(d.records_in_use), [*d._late]) for d in self.suppliers - {self}
        ]

        def reached() -> tuple[float, list[int], int]:
            marker.wait(None)
            faulted = self._find_faults(records)
            for other, its_records, late in others:
                if found := other._find_faults(its_records):
                    faulted += found
                    # The client looks at them through a marker, which must be answered.
                    for answer, its_marker in late:
                        if its_marker and its_marker.wait(0):
                            answer.result()
            return marker.time_s(), faulted, alerts

        self.answer_later(id, reached, marker)

    def answer_later(
        self,
        id: int,
        wait_for_value: Callable[[], object],
        marker: Marker | None = None,
    ) -> None:
        """Answer from another thread, so that the requests behind this one go on."""

        def answer() -> None:
            try:
                self._stream.send(wire.Answer(id, wait_for_value()))
            except Exception as error:
                self._stream.fail(error)

        if len(self._late) >= _MAX_LATE_ANSWERS:
            self._late.popleft()[0].result()
        self._late.append((self._waiter.submit(answer), marker))

    def write(self, dst: View, fill: Callable[[memoryview], object]) -> None:
        """Have `fill` supply each part of a view in turn."""
        if self._is_host and dst.nbytes >= _MIN_DIRECT_NBYTES:
            self.driver.wait()
            for part in _parts(dst):
                fill(self._memory(part))
            return
        staging = memoryview(bytearray(min(dst.nbytes, _PART_NBYTES)))
        for part in _parts(dst):
            fill(staging[: part.nbytes])
            self.driver.copy_in(part, staging[: part.nbytes])

    def read(self, src: View) -> Iterator[memoryview]:
        """The parts of a view, each valid until the next. Call `finish` first."""
        if self._is_host:
            yield self._memory(src)
            return
        staging = memoryview(bytearray(min(src.nbytes, _PART_NBYTES)))
        for part in _parts(src):
            self.driver.copy_out(staging[: part.nbytes], part)
            yield staging[: part.nbytes]

    def expose(self, view: View, is_read: bool) -> memoryview:
        """Host memory for an idle view: its own, or else a copy to `commit`."""
        if self._is_host:
            return self._memory(view)
        staging = memoryview(bytearray(view.nbytes))
        if is_read and staging:
            self.driver.copy_out(staging, view)
        return staging

    def commit(self, view: View, data: memoryview) -> None:
        if data and not self._is_host:
            self.driver.copy_in(view, data)

    def _find_faults(self, records: dict[int, Record]) -> list[int]:
        """The ids of those that show one, without waiting for any work."""
        marker = self._opened
        if not (records and marker.wait(0)):
            return []
        return [id for id, record in records.items() if record.shows_fault(marker)]

    def _memory(self, view: View) -> memoryview:
        start = self.driver.address(view.handle) + view.offset
        return memoryview(_Bytes.from_address(start)).cast("B")[: view.nbytes]


# ctypes makes a class for each length, so one serves all and views are cut from it.
_Bytes = ctypes.c_char * wire.MAX_SIZE


def _parts(view: View) -> Iterator[View]:
    return (view.part(i, _PART_NBYTES) for i in range(0, view.nbytes, _PART_NBYTES))
