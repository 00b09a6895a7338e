"""One module for each library, imported only in that library's own process.

A module has `version() -> str` and, for each workload that it enters, a function that
returns a `Measurement`. Its arguments, if any, are strings from the contender's entry.
"""
