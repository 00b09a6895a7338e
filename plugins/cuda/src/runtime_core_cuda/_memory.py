"""Device memory. A handle is its address."""

from __future__ import annotations

from cuda.bindings import driver as cu

from runtime_core.backend import View
from runtime_core_cuda._context import Context


class Foreign(int):
    """The handle of another library's memory.

    It may come from a pool, which peer access does not open to other devices.
    """


def address_of(view: View) -> int:
    return view.handle + view.offset  # type: ignore[no-any-return]


def allocate(context: Context, nbytes: int) -> int:
    with context as call:
        # A narrow atomic swaps the whole word around its element.
        return int(call(cu.cuMemAlloc, nbytes + -nbytes % 4))


def free(context: Context, address: int) -> None:
    with context as call:
        call(cu.cuMemFree, address)
