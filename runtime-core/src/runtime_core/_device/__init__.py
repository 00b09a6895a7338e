"""The memory and the faults of one device, below the objects that users hold.

A *block* is an allocation of the driver's. A `Storage` owns a block while any buffer
uses it, and then gives it back to the device's `Allocator`. `VirtualMemory` stands for
memory that each run of a step supplies. Kernels write faults and printed lines to a
*fault record*, of which each host thread has one for each device.
"""
