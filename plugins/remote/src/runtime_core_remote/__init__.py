"""The `remote` device of runtime-core."""
