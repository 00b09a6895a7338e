"""A plugin as written against version 1 of the interface, with only required methods.

THIS FILE IS FROZEN. Never edit, reformat or generate it. It stands for the plugins that
others have published: if a later core fails with it, fix the core.
"""

import ctypes
import os
import subprocess
import tempfile
import threading

import runtime_core as rc
from runtime_core import cfamily
from runtime_core.backend import Driver, Program, hookimpl

INTERFACE_VERSION = 1

lock = threading.RLock()
os.register_at_fork(
    before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
)

libc = ctypes.CDLL(None)
libc.aligned_alloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
libc.aligned_alloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]


def address(view):
    return view.handle + view.offset


def window(view):
    return memoryview((ctypes.c_char * view.nbytes).from_address(address(view))).cast(
        "B"
    )


class FrozenProgram(Program):
    def __init__(self, function, params):
        self.function = function
        self.pack = cfamily.argument_packer(params, address)

    def launch(self, grid, args):
        groups = ctypes.c_int64(0), ctypes.c_int64(grid[0] * grid[1] * grid[2])
        with lock:
            self.function(self.pack(args), (ctypes.c_int32 * 3)(*grid), *groups)


class FrozenDriver(Driver):
    def allocate(self, nbytes):
        handle = libc.aligned_alloc(64, nbytes + -nbytes % 64)
        if not handle:
            raise MemoryError
        return handle

    def free(self, handle, nbytes):
        libc.free(handle)

    def copy_in(self, dst, data):
        with lock:
            window(dst)[:] = data

    def copy_out(self, data, src):
        with lock:
            data[:] = window(src)

    def compile(self, kernel):
        source = cfamily.to_source(kernel, cfamily.C())
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "kernel.so")
            command = ["cc", "-O1", "-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"]
            done = subprocess.run(
                command, input=source.text, capture_output=True, text=True
            )
            if done.returncode:
                raise rc.CompileError(done.stderr)
            return FrozenProgram(ctypes.CDLL(path)[source.name], kernel.params)

    def wait(self):
        with lock:
            pass


@hookimpl
def open_device(spec):
    if spec.options or spec.address:
        raise rc.ArgumentError("write frozen or frozen:N")
    return FrozenDriver()
