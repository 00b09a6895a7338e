"""The rows for graphs over several queues."""

from benchmarks.harness.rows import MS, US, Row, Unit, ours

ROWS = (
    Row(
        name="queues-replay",
        title="Host time to replay 10,000 commands on 4 devices",
        unit=US,
        ours=ours("devices.queues.ours:replay_long"),
        peers=(ours("devices.queues.ours:replay_short", "10 commands"),),
        slowdown=1.5,
    ),
    Row(
        name="queues-build",
        title="Capture of 10,000 commands on 4 devices",
        unit=MS,
        ours=ours("devices.queues.ours:build_long"),
        peers=(ours("devices.queues.ours:build_short", "1,000 commands"),),
        slowdown=12,
    ),
    Row(
        name="queues-overlap",
        title="A copy and a kernel at once",
        unit=Unit("% of their sum", lambda share: share * 100),
        ours=ours("devices.queues.ours:overlap"),
        limit=70,
    ),
    Row(
        name="queues-idle",
        title="An idle process",
        unit=Unit("% of a core", lambda share: share * 100),
        ours=ours("devices.queues.ours:idle"),
        limit=0.1,
    ),
)
