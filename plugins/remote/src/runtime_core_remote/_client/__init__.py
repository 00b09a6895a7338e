"""The client: the driver behind `rc.device("remote://…")`.

All devices of one server share a `Session`, whose `Channel` is the connection. Most
requests are *posted*, and get no reply. A *question* is a request that gets one, which
arrives in a `Promise`. Objects on the server are named by ids that the client chooses.
A *beat* is a message that only shows that its sender is alive.
"""
