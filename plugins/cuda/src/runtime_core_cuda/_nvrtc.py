"""Compiles CUDA C++ to a cubin with NVRTC. This works without a driver or a card."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cuda.bindings import nvrtc

from runtime_core import CompileError, DeviceUnavailable
from runtime_core.backend import DiskCache
from runtime_core_cuda._start import INSTALL_HINT

# NVRTC's own cache is off, because it would start the driver. Line information is for
# profilers and compute-sanitizer, and does not change the machine code.
_OPTIONS = ("--no-cache", "-lineinfo", "--std=c++17")


def choose_architecture(model: str, major: int, minor: int) -> int:
    """Return the newest architecture that NVRTC supports and this card can run.

    A cubin also runs on later cards of the same major version.
    """
    try:
        known = _call(nvrtc.nvrtcGetSupportedArchs)[0]
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise DeviceUnavailable(
            f"NVRTC is not installed ({cause})", hint=INSTALL_HINT
        ) from error
    own = 10 * major + minor
    if fitting := [int(each) for each in known if 10 * major <= each <= own]:
        return max(fitting)
    raise DeviceUnavailable(
        f"{model} is an sm_{own}, and NVRTC compiles for sm_{min(known)} to "
        f"sm_{max(known)}",
        hint='use this card through OpenCL: pip install "runtime-core[opencl]", and '
        'open rc.device("opencl")'
        if own < min(known)
        else "pip install --upgrade nvidia-cuda-nvrtc nvidia-cuda-runtime",
    )


def compile_cached(text: str, architecture: int, options: Sequence[str] = ()) -> bytes:
    """Return a text's cubin through the disk cache. The text must include no files."""
    return _cache().get(
        repr((architecture, options, text)),
        lambda: compile_text(text, architecture, options)[0],
    )


def compile_text(
    text: str, architecture: int, options: Sequence[str] = (), names: Sequence[str] = ()
) -> tuple[bytes, list[str]]:
    """Return a text's cubin, and the symbols of the kernels with these C++ names.

    Raises:
        CompileError: The text does not compile. The message has the compiler's log.
    """
    (program,) = _call(nvrtc.nvrtcCreateProgram, text.encode(), b"kernel.cu", 0, [], [])
    try:
        for name in names:
            _call(nvrtc.nvrtcAddNameExpression, program, name.encode())
        # Compile to a cubin, not to PTX. PTX would need a driver as new as NVRTC, while
        # a cubin needs only the same major version.
        flags = [f"--gpu-architecture=sm_{architecture}", *_OPTIONS, *options]
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(flags), [flag.encode() for flag in flags]
        )
        if status:
            log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            cause = log.rstrip(b"\0\n").decode(errors="replace") or status.name
            raise CompileError(f"NVRTC failed:\n{cause}")
        symbols = [
            _call(nvrtc.nvrtcGetLoweredName, program, name.encode())[0].decode()
            for name in names
        ]
        return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), symbols
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _cache() -> DiskCache:
    return DiskCache(repr(("NVRTC", _call(nvrtc.nvrtcVersion), _OPTIONS)))


def _call(function: Callable[..., Any], *args: Any) -> list[Any]:
    status, *results = function(*args)
    if status:
        raise CompileError(f"{function.__name__} failed with {status.name}")
    return list(results)


def _read(program: Any, measure: Callable[..., Any], fill: Callable[..., Any]) -> bytes:
    # The bindings write into a bytes object. Python shares objects of one byte, so ask
    # for one byte more than is needed.
    (nbytes,) = _call(measure, program)
    data = bytes(nbytes + 1)
    _call(fill, program, data)
    return data[:-1]
