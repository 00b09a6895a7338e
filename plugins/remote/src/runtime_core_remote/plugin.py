"""The entry point of the `remote` device."""

INTERFACE_VERSION = 1
