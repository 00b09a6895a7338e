"""runtime-core against its peers, side by side. See README.md in this folder."""
