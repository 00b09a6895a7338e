"""Runs each test that arrives on stdin in a fork, which saves the slow imports."""

import contextlib
import faulthandler
import importlib
import os
import pickle
import sys
import tempfile
import traceback

import stand_in
from stand_in.tests import support


def run(test, arguments, output):
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    faulthandler.enable()
    faulthandler.dump_traceback_later(120, exit=True)
    status = 0
    try:
        test(**arguments)
    except BaseException:
        traceback.print_exc()
        status = 1
    os._exit(status)


def main():
    stand_in.environment()
    support.cubin(support.KERNELS, "90")
    while True:
        module, name, arguments = pickle.load(sys.stdin.buffer)
        test = getattr(importlib.import_module(f"stand_in.tests.{module}"), name)
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            if not (child := os.fork()):
                run(test, arguments, output)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            output.seek(0)
            pickle.dump((status, output.read()), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        main()
