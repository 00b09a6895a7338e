"""The `cuda` device. Only the row `cuda-launch` runs without a card."""
