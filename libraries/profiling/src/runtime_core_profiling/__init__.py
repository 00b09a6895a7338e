"""`rc.profile`, `rc.time_kernel`, `rc.autotune` and `runtime-core profile`.

A *span* is one run of one command, with its times. A *candidate* is one combination of
a block and constants that tuning tries. This file imports nothing, so that each module
is loaded only when its name is first used.
"""
