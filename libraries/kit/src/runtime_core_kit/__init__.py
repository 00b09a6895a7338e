"""What `runtime-core new-plugin` writes, and how."""

from runtime_core_kit._new_plugin import new_plugin

__all__ = ["new_plugin"]
