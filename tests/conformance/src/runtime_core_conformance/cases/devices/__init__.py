"""Work that involves two devices."""
