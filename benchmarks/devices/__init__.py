"""The other devices, and graphs that span several devices. Each has a folder."""
