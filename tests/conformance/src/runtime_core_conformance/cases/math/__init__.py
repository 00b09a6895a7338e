"""The functions that are not exact: their limits in ULP, and their special values."""
