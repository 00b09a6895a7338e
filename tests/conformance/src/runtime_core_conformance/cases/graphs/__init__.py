"""Recorded steps: a replay equals eager execution."""
