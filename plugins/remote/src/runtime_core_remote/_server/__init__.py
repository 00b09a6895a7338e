"""The side that `runtime-core serve` runs. It trusts nothing that it receives."""
