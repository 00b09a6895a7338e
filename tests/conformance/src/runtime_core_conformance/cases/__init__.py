"""The cases. Each folder is an area of the report."""
