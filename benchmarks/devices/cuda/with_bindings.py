"""A bare `cuLaunchKernel` through cuda-bindings, with its arguments as tuples."""

import ctypes
import importlib
import importlib.metadata
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from benchmarks.devices.cuda import workloads
from benchmarks.devices.cuda.driver import load_driver
from benchmarks.devices.cuda.workloads import ADD_ONE
from benchmarks.dispatch.workloads import (
    CHAIN_WIDTH,
    chain_input,
)
from benchmarks.harness.measurement import (
    Array,
    Measurement,
)
from runtime_core_cuda._card import Card
from runtime_core_cuda._nvrtc import compile_text


def version() -> str:
    where = "the stand-in" if hasattr(load_driver(), "stand_in_calls") else "a card"
    return f"{importlib.metadata.version('cuda-bindings')}, on {where}"


def _ok(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(result[0])
    return result[-1]


def launch() -> Measurement:
    load_driver()
    _ok(cu.cuInit(0))
    card = Card.at(0)
    _ok(cu.cuCtxSetCurrent(_ok(cu.cuDevicePrimaryCtxRetain(card.device))))
    module = _ok(cu.cuModuleLoadData(compile_text(ADD_ONE, card.architecture)[0]))
    function = _ok(cu.cuModuleGetFunction(module, b"add_one"))
    stream, array = _ok(cu.cuStreamCreate(1)), chain_input()
    address = int(_ok(cu.cuMemAlloc(array.nbytes)))
    _ok(cu.cuMemsetD32Async(address, 0, array.size, stream))
    types = ctypes.c_void_p, ctypes.c_int

    def run() -> None:
        args = (address, CHAIN_WIDTH), types
        cu.cuLaunchKernel(function, 1, 1, 1, CHAIN_WIDTH, 1, 1, 0, stream, args, 0)

    def read() -> Array:
        _ok(cu.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
        _ok(cu.cuStreamSynchronize(stream))
        return np.array(array)

    return workloads.measure_launches(run, read)
