"""The entry point of the `cuda` device."""

INTERFACE_VERSION = 1
