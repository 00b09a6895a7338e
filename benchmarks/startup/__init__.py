"""The time from the start of a Python process to its first result.

The kernel cache is *warm* if an earlier process has filled it, and *cold* if empty.
"""
