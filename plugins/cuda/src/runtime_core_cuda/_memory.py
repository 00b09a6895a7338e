"""Device memory. The handle of an allocation is its address."""

from __future__ import annotations

from cuda.bindings import driver as cu

from runtime_core.backend import View
from runtime_core_cuda._context import Context


class Foreign(int):
    """The handle of memory that another library has allocated.

    Such memory may come from a pool, which other devices cannot reach even when peer
    access is enabled.
    """


def address_of(view: View) -> int:
    return view.handle + view.offset  # type: ignore[no-any-return]


def allocate(context: Context, nbytes: int) -> int:
    with context as call:
        # Round up, as an 8- or 16-bit atomic swaps the 4 bytes around its element.
        return int(call(cu.cuMemAlloc, nbytes + -nbytes % 4))


def free(context: Context, address: int) -> None:
    with context as call:
        call(cu.cuMemFree, address)
