"""The emulator, against the one in tinygrad."""
