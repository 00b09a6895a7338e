"""Delivering the faults and printed lines that kernels leave in fault records.

Each host thread has one record for each device. A fault is raised in the thread that
launched the kernel, and in any other that reads or uses memory which it may have
affected.
"""

from __future__ import annotations

import atexit
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from runtime_core._base._errors import DeviceLost
from runtime_core._base._generate import Source
from runtime_core._device._bursts import Burst, Finding
from runtime_core._device._memory import Allocator, Storage, invent_address
from runtime_core.backend import Driver, Lowerer, Marker, Record, View
from runtime_core.backend._record import CLEAR_HEAD

# Orders the clearing of records and the making of events.
tick = itertools.count().__next__
# How long an exit waits to hear of a fault in work that nothing else needs.
_EXIT_WAIT_S = 0.5


class _ThreadRecord(Record):
    """A record that owns its memory, and knows which events it can concern."""

    def __init__(self, driver: Driver, allocator: Allocator) -> None:
        handle = driver.allocate_record(self.NBYTES)
        if handle is None:
            self._storage = allocator.allocate(self.NBYTES)
            handle = self._storage.block.view.handle
        super().__init__(driver, handle)

    def is_set(self, marker: Marker, marked_at: int) -> bool:
        # One that was cleared later serves only later work, and may hold old bytes.
        return self._cleared_at < marked_at and self.shows_fault(marker)

    def has_fault(self) -> bool:
        """Call this after a wait for the device."""
        if self._head is not None:
            return any(self._head.raw[:8])
        site = bytearray(8)
        self._driver.copy_out(memoryview(site), self.view.part(0, len(site)))
        return any(site)

    def _clear(self) -> None:
        super()._clear()
        self._cleared_at = tick()


class Issuer:
    """One host thread, as the source of work on one device.

    Attributes:
        view: Its record, as the last argument of a kernel with checks, once it has one.
        head: Its `raw` is `CLEAR_HEAD` only if the record is known to hold nothing.
        burst: The work since its last wait.
        untold: The faults that its next waits raise.
        has_news: Whether its next wait must look at more than `head`.
        lock: Held while faults move from the record to `untold`, which any thread may
            bring about.
    """

    def __init__(self, faults: Faults) -> None:
        self.faults, self.thread = faults, threading.current_thread()
        self.record: _ThreadRecord | None = None
        self.view: View | None = None
        self.head: Any = SimpleNamespace(raw=CLEAR_HEAD)
        self.burst = Burst(self)
        self.untold: list[Finding] = []
        self.has_news = False
        self.lock = threading.RLock()

    def open_record(self) -> View:
        """Make `view`."""
        self.record = record = _ThreadRecord(self.faults.driver, self.faults.allocator)
        self.head, self.view = record._head or SimpleNamespace(raw=None), record.view
        return self.view

    def use(self, storage: Storage, reads: bool, writes: bool) -> None:
        """Note that a command is about to use memory. `write_use` does the same."""
        earlier, burst = storage.burst, self.burst
        if earlier is not burst and earlier.serial == storage.serial:
            self.follow(earlier, reads)
        if writes:
            storage.burst, storage.serial = burst, burst.serial

    def follow(self, source: Burst, reads: bool = True) -> None:
        """Let a fault of `source` count against this thread's present burst.

        Without `reads`, the memory is only overwritten, which is how a program recovers
        from a fault that has been raised.
        """
        if source in self.burst.sources:
            return
        source.issuer.has_news = True  # so that its next wait ends the burst
        matters = [f.is_news() if reads else not f.is_raised for f in source.findings]
        if any(matters) or not matters:
            with self.lock:
                self.has_news, burst = True, self.burst
                kept = (each for each in burst.sources if each.is_suspect)
                burst.sources = frozenset([*kept, source])

    def take(self, inherited: Sequence[Finding] = ()) -> None:
        """Print the record's lines. Its own or an inherited fault closes the burst."""
        with self.lock:
            # This comes first, so that the thread cannot mistake the cleared record.
            self.has_news = True
            text, warning, findings = "", "", [*inherited]
            if self.record and (words := self.record.take()):
                text, warning, fault = self.faults.lowerer.report(words)
                if fault:
                    findings.insert(0, Finding(fault, self.thread))
            if findings:
                self.close(findings)
        if text:
            print(end=text)
        if warning:
            print(warning, file=sys.stderr)

    def close(self, findings: Sequence[Finding]) -> None:
        """Blame the present burst, and start another. The caller holds the lock."""
        closed, burst = self.burst, Burst(self)
        closed.findings = tuple(findings)
        self.has_news = True
        burst.sources = frozenset(each for each in closed.sources if not each.findings)
        self.burst, closed.sources = burst, frozenset()
        self.untold += findings


def write_use(
    source: Source, issuer: str, storage: str, reads: bool, writes: bool
) -> None:
    """Append what `Issuer.use` does. The variable `burst` holds the issuer's own."""
    if not reads and not writes:
        return
    source.line(
        f"if (earlier := (used := {storage}).burst) is not burst"
        f" and earlier.serial == used.serial: {issuer}.follow(earlier, {reads})"
    )
    if writes:
        source.line("used.burst = burst; used.serial = burst.serial")


class _Search:
    """One look for the faults of bursts and of their sources, whose work has ended.

    It only glances at records, and waits for a device only if one shows a fault.

    Args:
        shows_fault: The glance at a record of the device that has been waited for.
        wait: Waits for all work of a device.
    """

    def __init__(
        self,
        faults: Faults,
        shows_fault: Callable[[_ThreadRecord], bool],
        wait: Callable[[Faults], None] = lambda faults: faults.driver.wait(),
    ) -> None:
        self._faults, self._shows_fault, self._wait = faults, shows_fault, wait
        self._seen: set[Burst] = set()

    def findings(self, burst: Burst) -> Sequence[Finding]:
        """Those of a burst. Any that it has close it."""
        if burst in self._seen or not burst.is_suspect or burst.findings:
            return burst.findings
        issuer: Issuer = burst.issuer
        look = self._shows_fault
        if issuer.faults is not self._faults:
            look = issuer.faults.glance
        found = self.upstream(burst)
        if issuer.record and look(issuer.record):
            self._wait(issuer.faults)
            issuer.take(found)
        elif found:
            with issuer.lock:
                issuer.close(found)
        # Another thread may be half-way through taking the fault.
        with issuer.lock:
            return burst.findings

    def upstream(self, burst: Burst) -> list[Finding]:
        """Those of its sources."""
        self._seen.add(burst)
        return [*{each: 0 for one in burst.sources for each in self.findings(one)}]


class _Lease:
    """Hands an issuer over when its thread ends."""

    def __init__(self, issuer: Issuer) -> None:
        self._issuer = issuer

    def __del__(self) -> None:
        self._issuer.faults.orphans.append(self._issuer)


class _Own(threading.local):
    def __init__(self, faults: Faults) -> None:
        self.issuer = Issuer(faults)
        self._lease = _Lease(self.issuer)
        faults.issuers.add(self.issuer)


class Faults:
    """The fault records of one device.

    Attributes:
        address: Stands for the records, where commands are ordered by their memory.
        own: Its `issuer` is the running thread's.
        orphans: The issuers of threads that have ended.
        marker: Lets a wait for another device glance at this one's records.
        lowerer: Knows every place that can fault, in the kernels compiled so far.
    """

    def __init__(self, driver: Driver, allocator: Allocator, name: str) -> None:
        self.driver: Driver = driver
        self.allocator, self.name = allocator, name
        self.address = invent_address()
        self.issuers: weakref.WeakSet[Issuer] = weakref.WeakSet()
        self.orphans: list[Issuer] = []
        self.own = _Own(self)
        self.marker: Marker | None = None
        self.lowerer = Lowerer(driver.capabilities, name)
        self._prints = False
        atexit.register(_leave, weakref.ref(self), os.getpid())

    def view(self) -> View:
        """This thread's record, as the last argument of a kernel with checks."""
        return self.own.issuer.view or self.own.issuer.open_record()

    def expect_lines(self) -> None:
        """Show what kernels print even in a program that never waits."""
        self._prints = True

    def expect_glance(self) -> None:
        """Call this before the first direct copy from here is queued."""
        self.marker = self.marker or self.driver.mark()

    def follow(self, sources: Iterable[Faults]) -> None:
        """Note direct copies to here, so that this thread's next wait looks there."""
        issuer = self.own.issuer
        for source in sources:
            issuer.follow(source.own.issuer.burst)

    def glance(self, record: _ThreadRecord) -> bool:
        """Whether a record shows a fault now, without waiting for this device."""
        marker = self.marker
        try:
            return bool(marker and marker.wait(0) and record.shows_fault(marker))
        except DeviceLost:  # the data has arrived, or the caller's own wait had failed
            self.marker = None
            return False

    def raise_any(self) -> None:
        """After a wait for all work: print this thread's lines, and raise its fault."""
        issuer = self.own.issuer
        self._settle(issuer)
        while self.orphans:
            try:
                orphan = self.orphans.pop()
            except IndexError:
                break
            try:
                if orphan.record or orphan.has_news:
                    self.driver.wait()
                self._settle(orphan)
            except BaseException:
                self.orphans.append(orphan)
                raise
            self._adopt(orphan)
            # Marks on memory keep the issuer alive, but must not keep its record.
            orphan.record = orphan.view = None
        if issuer.has_news:
            self._raise_untold(issuer)

    def raise_marked(
        self, marker: Marker, marked_at: int, wait: Callable[[Faults], None]
    ) -> None:
        """Raise this thread's fault if one shows at a marker that has been reached."""
        issuer = self.own.issuer
        search = _Search(self, lambda record: record.is_set(marker, marked_at), wait)
        search.findings(issuer.burst)
        for orphan in list(self.orphans):
            search.findings(orphan.burst)
            self._adopt(orphan)
        if issuer.untold:
            self._raise_untold(issuer)

    def raise_affecting(self, burst: Burst) -> None:
        """After a wait for all work: raise a fault of the burst that wrote a result."""
        for finding in _Search(self, _ThreadRecord.has_fault).findings(burst):
            if finding.is_news():
                raise finding.tell()

    def finish(self) -> None:
        """At exit, end the work that can outlast the process, and tell what it left."""
        issuers = [issuer for issuer in list(self.issuers) if issuer.record]
        is_needed = self._prints or self.allocator.has_imports
        # After Ctrl-C, the work may well be a kernel that never ends.
        error = getattr(sys, "last_value", None)
        if is_needed and not isinstance(error, KeyboardInterrupt):
            self.driver.wait()
        elif not (issuers or is_needed) or not self.driver.mark().wait(_EXIT_WAIT_S):
            return
        for issuer in issuers:
            issuer.take()
        for finding in [each for issuer in issuers for each in issuer.untold]:
            if not finding.is_raised:
                message = f"a fault was never waited for\n{finding.tell()}"
                print(f"runtime-core: {message}", file=sys.stderr)

    def _settle(self, issuer: Issuer) -> None:
        """End a burst whose work has been waited for."""
        found = []
        if issuer.burst.sources:
            found = _Search(self, _ThreadRecord.has_fault).upstream(issuer.burst)
        with issuer.lock:
            issuer.take(found)
            ended, issuer.burst = issuer.burst, Burst(issuer)
            ended.is_suspect, ended.sources = False, frozenset()
            ended.serial += 1
            issuer.has_news = bool(issuer.untold)

    def _adopt(self, orphan: Issuer) -> None:
        """Make this thread hear the faults that nobody has heard."""
        with orphan.lock:
            unheard = [each for each in orphan.untold if not each.is_raised]
            orphan.untold = []
        if unheard:
            with (issuer := self.own.issuer).lock:
                issuer.untold += unheard
                issuer.has_news = True

    def _raise_untold(self, issuer: Issuer) -> None:
        """Raise one fault, this thread's own if it has one."""
        with issuer.lock:
            news = [each for each in issuer.untold if each.is_news()]
            news.sort(key=lambda each: each.thread is not issuer.thread)
            # One error says that a result is bad. Other living threads hear their own.
            issuer.untold = [
                each
                for each in news[1:]
                if each.thread is issuer.thread or not each.thread.is_alive()
            ]
        if news:
            raise news[0].tell()


def _leave(reference: Callable[[], Faults | None], process: int) -> None:
    # A forked child has no share in its parent's work.
    if (faults := reference()) and os.getpid() == process:
        with suppress(DeviceLost, KeyboardInterrupt):
            faults.finish()
