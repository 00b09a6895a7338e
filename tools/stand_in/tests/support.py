"""Short ways to use the bindings and NVRTC."""

import ctypes
import functools

import numpy as np
from cuda.bindings import driver as cu
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

import stand_in

KERNELS = """
extern "C" {
__global__ void put(int *p, int value) { *p = value; }
__global__ void append(int *p, int digit) { *p = 10 * *p + digit; }
__global__ void wait_for(volatile int *flag) { while (!*flag); }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void with_shared(int *p, int i) {
    __shared__ volatile int fixed[256];
    extern __shared__ volatile int dynamic[];
    dynamic[i] = fixed[threadIdx.x] = 7;
    *p = dynamic[i];
}
}
"""


def ok(result):
    code, *values = result
    assert not code, code
    return values[0] if len(values) == 1 else values


def fails(result, name, because=None):
    """Check a call's error, and that a new violation has these words, or none came."""
    assert result[0].name == f"CUDA_ERROR_{name}", result
    new = _new_violations()
    assert (len(new) == 1 and because in new[0]) if because else not new, new


_seen = []


def _new_violations():
    new = stand_in.load().violations()[len(_seen) :]
    _seen.extend(new)
    return new


def start(**settings):
    """Load the stand-in, and give its contexts, the first of them current."""
    stand_in.load(**settings)
    ok(cu.cuInit(0))
    count = ok(cu.cuDeviceGetCount())
    contexts = [ok(cu.cuDevicePrimaryCtxRetain(device)) for device in range(count)]
    ok(cu.cuCtxSetCurrent(contexts[0]))
    return contexts


@functools.cache
def cubin(source, architecture, options=("-lineinfo", "--fmad=false")):
    program = ok(nvrtc.nvrtcCreateProgram(source.encode(), b"test.cu", 0, [], []))
    headers = find_nvidia_header_directory("cudart")
    words = [f"-arch=sm_{architecture}", "--no-cache", f"-I{headers}", *options]
    (code,) = nvrtc.nvrtcCompileProgram(
        program, len(words), [w.encode() for w in words]
    )
    log = bytes(ok(nvrtc.nvrtcGetProgramLogSize(program)))
    ok(nvrtc.nvrtcGetProgramLog(program, log))
    assert not code, log.decode()
    image = bytes(ok(nvrtc.nvrtcGetCUBINSize(program)))
    ok(nvrtc.nvrtcGetCUBIN(program, image))
    return image


def load_module(source=KERNELS):
    attributes = cu.CUdevice_attribute
    major, minor = (
        ok(cu.cuDeviceGetAttribute(attribute, 0))
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return ok(cu.cuModuleLoadData(cubin(source, f"{major}{minor}")))


def function(name, module=None):
    return ok(cu.cuModuleGetFunction(module or load_module(), name.encode()))


def kernel(parameters, body, preamble=""):
    source = f'{preamble}\nextern "C" __global__ void k({parameters}) {{ {body} }}'
    return function("k", load_module(source))


def new_stream():
    return ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))


def upload(values, dtype=None):
    array = np.ascontiguousarray(values, dtype)
    address = int(ok(cu.cuMemAlloc(array.nbytes)))
    ok(cu.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, 0))
    ok(cu.cuStreamSynchronize(0))
    return address


def download(address, shape=(), dtype=np.int32, stream=0):
    array = np.empty(shape, dtype)
    ok(cu.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
    return array


def pinned(count=1):
    """New pinned memory, as its address and an array of int32."""
    address = ok(cu.cuMemHostAlloc(4 * count, cu.CU_MEMHOSTALLOC_PORTABLE))
    return address, np.ctypeslib.as_array(
        (ctypes.c_int32 * count).from_address(address)
    )


class Parameters:
    """A `void *[]`. A Python int serves as a pointer or as any narrower integer."""

    def __init__(self, values):
        self._values = [np.array(value) for value in values]
        self._pointers = np.array([value.ctypes.data for value in self._values], "u8")
        self.address = self._pointers.ctypes.data


def launch(function, *values, grid=1, block=1, shared=0, stream=0):
    sizes = [n for s in (grid, block) for n in [*np.ravel(s).tolist(), 1, 1][:3]]
    parameters = Parameters(values)
    return cu.cuLaunchKernel(function, *sizes, shared, stream, parameters.address, 0)


def run(function, *values, **shape):
    """Launch with copies of the arrays among `values`, and give what they become."""
    arrays = {i: v for i, v in enumerate(values) if isinstance(v, np.ndarray)}
    given = [upload(v) if i in arrays else v for i, v in enumerate(values)]
    ok(launch(function, *given, **shape))
    ok(cu.cuCtxSynchronize())
    return [download(given[i], v.shape, v.dtype) for i, v in arrays.items()]
