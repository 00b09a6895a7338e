"""What the devices of one server share: a link, and the names of things on it."""

from __future__ import annotations

import itertools
import sys
import weakref

from runtime_core import KernelFault
from runtime_core.ir import passes
from runtime_core_remote import _protocol as wire
from runtime_core_remote._client._connect import Connection
from runtime_core_remote._client._link import Link


class RecordCopy:
    """Stands for a record on the server, whose contents arrive with each wait.

    Looking for a fault therefore costs no round trip of its own.
    """

    def __init__(self, session: Session, device: int, nbytes: int) -> None:
        self.id, self.data = session.new_id(), memoryview(bytearray(nbytes))
        session.link.post(wire.NewRecord(self.id, device))
        session.records[self.id] = self
        session.free_with(self, self.id)


class Session:
    """
    Attributes:
        digests: Those of the kernels that the server has.
    """

    def __init__(self, connection: Connection) -> None:
        self.address, self.welcome = connection.address, connection.welcome
        self.new_id = itertools.count(1).__next__
        self.digests: set[bytes] = set()
        self.records = weakref.WeakValueDictionary[int, RecordCopy]()
        self.link = Link(connection, self._deliver)

    def free_with(self, owner: object, id: int) -> None:
        """Free something on the server once `owner` has gone."""
        weakref.finalize(owner, self.link.post_lightly, wire.Free(id)).atexit = False

    def require_fits(self, request: wire.Request, what: str) -> None:
        """Refuse here what would end the session."""
        nbytes, limit = len(wire.encode([request])), self.welcome.max_message_nbytes
        wire.require_within(nbytes, limit, what, "--max-message")

    def _deliver(self, report: wire.Report) -> None:
        try:
            print(end=report.text)
            if report.warning:
                print(report.warning, file=sys.stderr)
        except (OSError, ValueError):
            pass  # a closed stream must not stop the replies behind this one
        fault = report.fault and report.fault.to_error()
        record = self.records.get(report.record)
        if record and isinstance(fault, KernelFault):
            passes.write_fault(record.data, fault)
