"""The ways to an array, and to the world outside a kernel."""
