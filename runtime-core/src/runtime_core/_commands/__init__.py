"""Running or recording one command.

A *command* is a launch, a copy, a fill or a host call that has been validated. `submit`
runs it, or gives it to the thread's *recorder* while a jitted function is recorded.
While a profile or the debug log is on, the *hook* sends all work through a timer.
"""
