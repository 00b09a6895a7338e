"""What it costs to start a kernel: launches, replays and captures on `cpu`.

A *chain* is a sequence of tiny kernels, each of which adds 1 to the same 16 numbers.
The kernels do so little that the time is all overhead.
"""
