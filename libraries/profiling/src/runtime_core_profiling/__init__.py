"""Profiles, and timing and tuning kernels. Each module loads at its first use."""
