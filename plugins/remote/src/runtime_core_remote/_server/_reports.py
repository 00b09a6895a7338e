"""Tells the client of the faults and printed lines in one device's fault records."""

from __future__ import annotations

from runtime_core.backend import Driver, Lowerer, Record
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._alerts import Alerts
from runtime_core_remote._server._problems import describe, sendable
from runtime_core_remote._server._stream import Stream


class Reports:
    """Reads fault records with the `Lowerer` that prepared the device's kernels.

    Attributes:
        records: By id, the records that work since the last wait may have written.
    """

    def __init__(
        self, driver: Driver, lowerer: Lowerer, stream: Stream, alerts: Alerts
    ) -> None:
        self._lowerer, self._stream, self._alerts = lowerer, stream, alerts
        self.records: dict[int, Record] = {}
        # A marker can peek at memory without waiting for the work queued after it.
        self._first_marker = driver.mark()

    def send(self) -> None:
        """Report and clear each record that holds anything. The device must be idle."""
        for id, record in self.records.items():
            if words := record.take():
                text, warning, fault = self._lowerer.report(words)
                problem = describe(fault) if fault else None
                self._stream.send(wire.Report(id, sendable(text), warning, problem))
                if fault:
                    self._alerts.follow_report()

    def find_faults(self, records: dict[int, Record]) -> list[int]:
        """The ids of the records that show a fault now. This waits for no work."""
        marker = self._first_marker
        if not (records and marker.wait(0)):
            return []
        return [id for id, record in records.items() if record.shows_fault(marker)]
