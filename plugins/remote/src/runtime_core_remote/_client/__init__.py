"""The side that `rc.device("remote://…")` opens."""
