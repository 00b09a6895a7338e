"""Statements, loops, helpers, positions and grids."""
