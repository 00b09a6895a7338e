"""The `cuda` device of runtime-core."""
