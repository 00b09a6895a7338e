"""Timing commands, for profiles and the debug log.

A *listener* hears of each piece of *work*: commands that were issued together, whose
timestamps it can read later. A *task* is what stays the same in each run of a command.
Only `_environment` is loaded until somebody listens.
"""
