"""Schedules: lists of commands over placeholders and variables, for compilers."""
