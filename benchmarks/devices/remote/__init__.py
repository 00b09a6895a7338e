"""The `remote` device, with servers of `cpu` that run on this machine's loopback.

The `remote-*` rows use one server, and the `hosts-*` rows use several.
"""
