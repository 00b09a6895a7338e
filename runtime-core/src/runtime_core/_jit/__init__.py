"""The JIT: record, plan memory, find hazards, batch, and replay."""
