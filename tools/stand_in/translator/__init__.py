"""From a cubin to a host library, by way of its PTX and C.

The stand-in starts `serve` in a process of its own, with the standard library only.
"""

from ._server import serve

__all__ = ["serve"]
