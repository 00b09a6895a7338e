"""`rc.jit`: recording a function's commands once, and replaying them.

A *recording* runs the function on *stand-ins* for its arguments, and gives a step, a
result and guards. A *capture* is that step as one generated function, which checks the
arguments against its *signature*, checks the guards, and replays. A `Jitted` keeps its
captures in a cache. A `Graph` is one capture without guards.
"""
