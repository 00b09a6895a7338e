"""The primary context, the meaning of the driver's errors, and what awaits teardown."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver as cu

from runtime_core import DeviceLost, Error, OutOfMemory
from runtime_core_cuda._card import Card
from runtime_core_cuda._start import FORKED, FORKED_HINT, is_forked

# After these the context is useless until the process ends, says cuda.h. Any call may
# report one, whichever work caused it.
_STICKY = frozenset(
    {4, 214, 220, 226, 700, 702, 709, 710, *range(714, 720), 721, 810, 911, 999}
)
_STICKY_HINT = (
    "start a new process; if a kernel is in CUDA C++ or has checked=False, look for "
    "the fault with compute-sanitizer or with the checks on"
)


class Refused(Error, RuntimeError):
    """The driver has refused one call, and the device goes on."""


class Context:
    """The context that torch and CuPy use too. It is never reset or released.

    Inside `with context as call:` it is this thread's current one, and afterwards the
    previous one is again. `call(function, *args)` gives the function's result.

    Attributes:
        retired: What dropped objects held. Queued work may still use it.
    """

    def __init__(self, card: Card) -> None:
        self.card = card
        self.retired: deque[ExitStack] = deque()
        self._lost = (FORKED, FORKED_HINT) if is_forked() else None
        self._peers: dict[Context, bool] = {}
        self._ensure_usable()
        self.handle = self.call(cu.cuDevicePrimaryCtxRetain, card.device)
        os.register_at_fork(after_in_child=self._after_fork)

    def __enter__(self) -> Callable[..., Any]:
        if self._lost:
            self._ensure_usable()
        try:
            (status,) = cu.cuCtxPushCurrent(self.handle)
        except BaseException:  # Ctrl-C, which Python raises once the call has returned
            cu.cuCtxPopCurrent()
            raise
        if status:
            raise self.error(status, cu.cuCtxPushCurrent)
        return self.call

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the driver while the context is current.

        Raises:
            DeviceLost, OutOfMemory, Refused: By the driver's error.
        """
        result = function(*args)
        if result[0]:
            raise self.error(result[0], function)
        return result[-1]

    def error(self, status: Any, function: Callable[..., Any]) -> Error:
        """The exception for what a function returned."""
        name = f"cuda:{self.card.index}"
        cause = f"{function.__name__} returned {status.name}"
        if status in _STICKY:
            self._lost = self._lost or (f"{name} has failed: {cause}", _STICKY_HINT)
        if self._lost:
            return DeviceLost(self._lost[0], hint=self._lost[1])
        if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return OutOfMemory(
                f"{name} is out of memory: {cause}",
                hint="drop buffers that you no longer need, also those of other "
                "libraries, as with torch.cuda.empty_cache()",
            )
        return Refused(f"{name}: {cause}")

    def hold_for(self, owner: object) -> ExitStack:
        """A stack that is retired when `owner` goes, however far it was built.

        A finaliser can run inside any other code, so it must not call the driver.
        """
        held = ExitStack()
        weakref.finalize(owner, self.retired.append, held).atexit = False
        return held

    def reaches(self, other: Context) -> bool:
        """Whether our kernels can use the other's memory, which this tries to allow."""
        if other not in self._peers:
            self._peers[other] = self._enable_access(other)
        return self._peers[other]

    def _enable_access(self, other: Context) -> bool:
        with self as call:
            if not call(cu.cuDeviceCanAccessPeer, self.card.device, other.card.device):
                return False
            (status,) = cu.cuCtxEnablePeerAccess(other.handle, 0)
        if status in _STICKY:
            raise self.error(status, cu.cuCtxEnablePeerAccess)
        # Another library may have been first. With too many peers, copies still work.
        return status in (0, cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)

    def _ensure_usable(self) -> None:
        if self._lost:
            raise DeviceLost(self._lost[0], hint=self._lost[1])

    def _after_fork(self) -> None:
        self._lost = self._lost or (FORKED, FORKED_HINT)
