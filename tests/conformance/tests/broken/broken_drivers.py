"""A correct driver that puts work off for as long as it may, and ways to break it."""

import importlib
import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np

from runtime_core import ir
from runtime_core.backend import DeviceSpec, Driver, Marker, Program, View

DEPTH = 256
DRIVERS = {}


class Queued(Program):
    def __init__(self, driver, program, kernel):
        self.driver, self.program, self.access = driver, program, ir.find_access(kernel)
        names = [param.name for param in kernel.params]
        self.record = len(names) - 1 if names[-1:] == ["record"] else None

    def launch(self, grid, args, /):
        self.driver.launch(self, grid, args)


class Deferred(Driver):
    """The correct driver. It has no native feature, so the core expands them all."""

    plugin, spec = "runtime_core_emu.plugin", "emu?sanitize=off"

    def __init__(self):
        module = importlib.import_module(self.plugin)
        self.inner = module.open_device(DeviceSpec.parse(self.spec))
        self.capabilities = replace(
            self.inner.capabilities,
            native=frozenset(),
            native_mmas=(),
            dlpack_device=None,
            source_language=None,
        )
        self.queue, self.lock = [], threading.RLock()

    def defer(self, work, *args):
        with self.lock:
            self.queue.append(partial(work, *args))
            if len(self.queue) > DEPTH:
                self.flush()

    def flush(self):
        with self.lock:
            while self.queue:
                self.queue.pop(0)()
            self.inner.wait()

    def allocate(self, nbytes):
        return self.inner.allocate(nbytes)

    def free(self, handle, nbytes):
        self.inner.free(handle, nbytes)

    def copy_in(self, dst, data):
        self.defer(self.inner.copy_in, dst, memoryview(bytes(data)))

    def copy_out(self, data, src):
        self.flush()
        self.inner.copy_out(data, src)

    def copy(self, dst, src):
        self.defer(self.inner.copy, dst, src)

    def fill(self, dst, pattern):
        self.defer(self.inner.fill, dst, pattern)

    def compile(self, kernel):
        if "checks" in self.inner.capabilities.native:
            return Queued(self, _WithRecord(self.inner, kernel), kernel)
        return Queued(self, self.inner.compile(kernel), kernel)

    def launch(self, queued, grid, args):
        self.defer(queued.program.launch, grid, args)

    def wait(self):
        self.flush()


class _WithRecord(Program):
    """The emulator expects a record of its own after a kernel's parameters."""

    def __init__(self, emulator, kernel):
        params = (*kernel.params, ir.Array("record", np.dtype("i8"), 1))
        self.program = emulator.compile(replace(kernel, params=params))
        self.record = View(emulator.allocate(1 << 16), 0, 1 << 16, (1 << 13,))

    def launch(self, grid, args, /):
        self.program.launch(grid, (*args, self.record))


def caught_by(area):
    def register(driver):
        DRIVERS[driver.__name__] = area, driver
        return driver

    return register


def _changed(args, kind, change):
    return tuple(change(arg) if type(arg) is kind else arg for arg in args)


def _longer(view, nbytes):
    room = len(view.handle.data) - view.offset
    return view._replace(nbytes=min(view.nbytes + nbytes, room))


@caught_by("memory")
class CopiesForwards(Deferred):
    def copy(self, dst, src):
        for start in range(0, src.nbytes, 64):
            super().copy(dst.part(start, 64), src.part(start, 64))


@caught_by("memory")
class CopiesWholeWords(Deferred):
    def copy(self, dst, src):
        views = [_longer(view, -view.nbytes % 4) for view in (dst, src)]
        super().copy(*(views if views[0].nbytes == views[1].nbytes else (dst, src)))


@caught_by("memory")
class FillsOneTooMany(Deferred):
    def fill(self, dst, pattern):
        super().fill(_longer(dst, len(pattern)), pattern)


@caught_by("memory")
class FillsWithOneByte(Deferred):
    def fill(self, dst, pattern):
        super().fill(dst, pattern[:1])


@caught_by("memory")
class UploadsAheadOfTheQueue(Deferred):
    def copy_in(self, dst, data):
        self.inner.copy_in(dst, data)


@caught_by("memory")
class ReadsWithoutWaiting(Deferred):
    def copy_out(self, data, src):
        self.inner.copy_out(data, src)


@caught_by("memory")
class ClockRunsBackwards(Deferred):
    def mark(self):
        marker = super().mark()
        marker.time_s = partial(float, -marker.time_s())
        return marker


@caught_by("numbers")
class PassesScalarsIn32Bits(Deferred):
    def launch(self, queued, grid, args):
        narrow = _changed(args, int, lambda n: n % 2**32 if n > 0 else n)
        super().launch(queued, grid, narrow)


@caught_by("control")
class IgnoresTheThirdDimension(Deferred):
    def launch(self, queued, grid, args):
        super().launch(queued, (*grid[:2], 1), args)


@caught_by("control")
class CutsTheGridAt65535(Deferred):
    def launch(self, queued, grid, args):
        super().launch(queued, (grid[0], *(min(n, 65535) for n in grid[1:])), args)


@caught_by("arrays")
class AlignsArguments(Deferred):
    def launch(self, queued, grid, args):
        aligned = _changed(args, View, lambda v: v._replace(offset=v.offset // 16 * 16))
        super().launch(queued, grid, aligned)


@caught_by("arrays")
class AssumesNoOverlap(Deferred):
    """Copies the buffers that a kernel only reads, so writes to an overlap are lost."""

    def launch(self, queued, grid, args):
        args = list(args)
        for i in queued.access.reads - queued.access.writes:
            if view := args[i].nbytes and args[i]:
                args[i] = view._replace(handle=self.allocate(view.nbytes), offset=0)
                self.copy(args[i], view)
        super().launch(queued, grid, tuple(args))


class _Unreached(Marker):
    def __init__(self, driver):
        self.driver = driver

    def wait(self, timeout_s):
        return True

    def time_s(self):
        return 0.0

    def peek(self, data, src):
        self.driver.inner.copy_out(data, src)


@caught_by("faults")
class EventsDoNotWait(Deferred):
    def mark(self):
        return _Unreached(self)


@caught_by("devices")
class ProgramsKeepTheirFirstDevice(Deferred):
    programs = {}  # noqa: RUF012

    def compile(self, kernel):
        return self.programs.setdefault(ir.digest(kernel), super().compile(kernel))


@caught_by("threads")
class QueueForEachThread(Deferred):
    def __init__(self):
        self.own = threading.local()
        super().__init__()

    queue = property(
        lambda self: vars(self.own).setdefault("queue", []), lambda self, value: None
    )


@caught_by("threads")
class OneArgumentBuffer(Deferred):
    def launch(self, queued, grid, args):
        queued.args = args
        time.sleep(1e-4)
        super().launch(queued, grid, queued.args)


@caught_by("lifetimes")
class ReadsHostDataLate(Deferred):
    def copy_in(self, dst, data):
        self.defer(self.inner.copy_in, dst, data)


@caught_by("lifetimes")
class FreesEarly(Deferred):
    """Its `wait` returns at once, so memory is freed under queued work."""

    def __init__(self):
        super().__init__()
        self.capabilities = replace(self.capabilities, reuse_memory=False)

    def wait(self):
        pass

    def free(self, handle, nbytes):
        def spoiled(work):
            handle.data[:] = 0xEE  # its next owner keeps writing to it
            work()

        with self.lock:
            self.queue[:] = [partial(spoiled, work) for work in self.queue]
