"""Timing commands, for profiles and the debug log.

A *listener* is a profile or the debug log. It is told of each piece of *work*: commands
that were issued together, whose timestamps it can read later. A *task* describes one
command, without the values that change from run to run. Those values are in the run's
*table*, as for a graph runner. Only `_environment` is imported until somebody listens.
"""
