"""The objects that users hold, and finding devices through plugins.

`Device` and `Buffer` add the public methods to `DeviceState` and `BufferBase`. They
validate what they are given and submit commands, so a driver can trust its arguments.
"""
