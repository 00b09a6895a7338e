"""The memory and the faults of one device, below the objects that users hold.

A *block* is one allocation by the driver. A `Storage` owns a block while any buffer
uses it, and then gives it back to the device's `Allocator`. `VirtualMemory` stands for
memory that each run of a step supplies.

Kernels write faults and printed lines to a *fault record*. An *issuer* is one host
thread on one device, and has its own fault record. A *burst* is the work that an issuer
queues between two waits. A *finding* is a fault that has been read from a fault record.
"""
