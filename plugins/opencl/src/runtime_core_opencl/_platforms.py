"""Finds the OpenCL devices, and describes how they differ."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyopencl as cl

from runtime_core import DeviceUnavailable
from runtime_core_opencl._caches import folder_for_pocl


@cache
def _first_process() -> int:
    return os.getpid()


def _is_usable(device: Any) -> bool:
    version = re.match(r"OpenCL C (\d+)\.(\d+)", device.opencl_c_version)
    return bool(
        version
        and (int(version[1]), int(version[2])) >= (1, 2)
        and device.profile == "FULL_PROFILE"
        and device.available
        and device.compiler_available
        and device.endian_little
    )


def find_devices() -> list[Any]:
    """Return the usable devices of all platforms, with processors last.

    Raises:
        DeviceUnavailable: There is none, or this process is a forked child.
    """
    if _first_process() != os.getpid():
        raise DeviceUnavailable(
            "OpenCL was started before this process was forked",
            hint='start processes with multiprocessing.get_context("spawn")',
        )
    devices: list[Any] = []
    # OpenCL reports an error if there is no driver, and if a driver has no device.
    with folder_for_pocl(), suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += filter(_is_usable, platform.get_devices())
    if not devices:
        raise DeviceUnavailable(
            "no OpenCL driver offers a device with the full profile of version 1.2",
            hint="install your GPU's OpenCL driver, or PoCL for the processor "
            "(apt-get install pocl-opencl-icd), which needs one folder that it can "
            "write to (POCL_CACHE_DIR)",
        )
    return sorted(devices, key=lambda device: bool(device.type & cl.device_type.CPU))


@dataclass(frozen=True)
class Traits:
    """The differences between devices that this plugin must handle.

    Attributes:
        rounds_division: Whether the compiler can round float32 `/` and `sqrt`
            correctly.
        miscompiles_barriers: Whether kernels must be printed without barriers, and in a
            form to which the compiler adds none of its own.
        max_argument_nbytes: The limit on the total size of a kernel's arguments.
    """

    is_processor: bool
    float64: bool
    atomics64: bool
    subnormals: bool
    rounds_division: bool
    miscompiles_barriers: bool
    max_argument_nbytes: int

    @staticmethod
    def of(device: Any) -> Traits:
        extensions, single = device.extensions.split(), device.single_fp_config
        flags = cl.device_fp_config
        is_processor = bool(device.type & cl.device_type.CPU)
        # PoCL 3.1 can crash on a barrier in a branch, and 7.1 can miscompile any
        # barrier.
        is_pocl = device.platform.name == "Portable Computing Language"
        return Traits(
            is_processor=is_processor,
            float64="cl_khr_fp64" in extensions,
            atomics64="cl_khr_int64_base_atomics" in extensions,
            subnormals=bool(single & flags.DENORM),
            rounds_division=bool(single & flags.CORRECTLY_ROUNDED_DIVIDE_SQRT),
            miscompiles_barriers=is_pocl and is_processor,
            max_argument_nbytes=device.max_parameter_size,
        )
