"""Buffers, copies, fills, views, DLPack and events."""
