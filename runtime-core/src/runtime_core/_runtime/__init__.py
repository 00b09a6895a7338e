"""Devices, buffers, launches, and the commands that all work goes through."""
