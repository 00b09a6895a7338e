"""Passes from kernel to kernel."""
