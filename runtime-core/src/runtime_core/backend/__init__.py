"""What a device plugin implements. `docs/plugins/plugins.md` is the guide."""

from runtime_core.backend._batching import build_runner, leading_batch
from runtime_core.backend._cache import DiskCache
from runtime_core.backend._driver import (
    HOST,
    Argument,
    Capabilities,
    Driver,
    Feature,
    Marker,
    Program,
    SourceModule,
    View,
)
from runtime_core.backend._external import find_function
from runtime_core.backend._graph import (
    Batch,
    BatchRefused,
    CopyNode,
    FillNode,
    GraphRunner,
    LaunchNode,
    Node,
    Operand,
    SequentialRunner,
    Slot,
    Timing,
    TransferNode,
)
from runtime_core.backend._hooks import INTERFACE_VERSION, DeviceSpec, Hooks, hookimpl
from runtime_core.backend._lowering import Lowered, Lowerer, Report
from runtime_core.backend._record import Record
from runtime_core.backend._source import (
    check_source_name,
    check_source_text,
    check_source_types,
)
from runtime_core.backend._transport import QueuePair, Ring, Signal, Transport
from runtime_core.backend._waiting import QueueLimit, wait_until

__all__ = [
    "HOST",
    "INTERFACE_VERSION",
    "Argument",
    "Batch",
    "BatchRefused",
    "Capabilities",
    "CopyNode",
    "DeviceSpec",
    "DiskCache",
    "Driver",
    "Feature",
    "FillNode",
    "GraphRunner",
    "Hooks",
    "LaunchNode",
    "Lowered",
    "Lowerer",
    "Marker",
    "Node",
    "Operand",
    "Program",
    "QueueLimit",
    "QueuePair",
    "Record",
    "Report",
    "Ring",
    "SequentialRunner",
    "Signal",
    "Slot",
    "SourceModule",
    "Timing",
    "TransferNode",
    "Transport",
    "View",
    "build_runner",
    "check_source_name",
    "check_source_text",
    "check_source_types",
    "find_function",
    "hookimpl",
    "leading_batch",
    "wait_until",
]
