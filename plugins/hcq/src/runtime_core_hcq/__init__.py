"""Hardware command queues for runtime-core, and the `cpu` device built on them."""
