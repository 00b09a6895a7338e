"""The server that `runtime-core serve` runs. It trusts nothing that it receives.

The *listener* process checks each caller's token, and forks a *worker* process for its
session. The worker checks each request, and passes it to a device's driver.

A *link* joins two sessions of one client on different servers, and a *ticket* lets one
of them set it up. Bytes are *damaged* if a lost host should have supplied them. An
*alert* keeps data from overtaking the report of a fault that spoiled it.
"""
