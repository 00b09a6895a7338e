"""Shared and local memory, barriers, atomics, collectives and mma."""
