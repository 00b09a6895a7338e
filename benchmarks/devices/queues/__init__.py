"""Graphs that run on the command queues of several `cpu` devices."""
