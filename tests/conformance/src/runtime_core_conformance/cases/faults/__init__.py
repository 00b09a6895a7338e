"""Bad indices and false assertions: what they do, and where they are raised."""
