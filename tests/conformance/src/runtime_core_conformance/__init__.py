"""The conformance suite. It has a command, and no Python interface."""
