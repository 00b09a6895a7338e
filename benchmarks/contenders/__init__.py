"""One module for each library, imported only in that library's own process.

A module has `version() -> str` and, for each workload that it enters, a function
without arguments that returns a `Measurement`.
"""
