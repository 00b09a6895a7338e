"""Turns a cubin into a host library, by translating its PTX to C and compiling that.

The stand-in runs `serve` in a separate process, which has only the standard library.
"""

from ._server import serve

__all__ = ["serve"]
