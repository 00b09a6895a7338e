"""A bare `cuLaunchKernel` through cuda-bindings, with its arguments as tuples."""

import ctypes
import importlib
import importlib.metadata
import sys
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from benchmarks import cuda_workloads, workloads
from benchmarks.cuda_workloads import ADD_ONE
from benchmarks.measurement import Measurement
from benchmarks.workloads import CHAIN_WIDTH, Array
from runtime_core_cuda._card import Card
from runtime_core_cuda._nvrtc import compile_text


def version() -> str:
    where = "the stand-in" if hasattr(load_driver(), "stand_in_calls") else "a card"
    return f"{importlib.metadata.version('cuda-bindings')}, on {where}"


def load_driver() -> ctypes.CDLL:
    """NVIDIA's, or else the stand-in, which serves to compare the host's times."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        sys.path.append(str(Path(__file__).parents[2] / "tools"))
        importlib.import_module("stand_in").load()
        return ctypes.CDLL("libcuda.so.1")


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
    stream, array = _ok(cu.cuStreamCreate(1)), workloads.chain_input()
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

    return cuda_workloads.measure_launches(run, read)
