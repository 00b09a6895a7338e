"""`rc.jit`: recording a function's commands once, and replaying them.

A *recording* runs the function on *stand-ins* for its buffers and numbers. It yields a
step, a result, and guards on what the function read from *outside* itself. A *capture*
turns all that into one generated function, its *entry*. The entry checks a call's
arguments against the recorded *signature*, checks the guards, and replays; if a check
fails it returns a *miss*. A buffer that the function reaches from outside is *held*:
the capture keeps it alive.

A `Jitted` keeps its captures in a cache. A `Graph` is one capture without guards.
"""
