"""The plugin generator behind `runtime-core new-plugin`.

It fills in the files of `templates/` with a device's name. The result is a package with
a small working plugin, which its author then changes one part at a time.
"""

from runtime_core_kit._new_plugin import new_plugin

__all__ = ["new_plugin"]
