"""A graph that lives on the server. A replay sends only its table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from runtime_core import CompileError
from runtime_core.backend import (
    Argument,
    Batch,
    BatchRefused,
    FillNode,
    GraphRunner,
    LaunchNode,
    Node,
    Operand,
    Slot,
    Timing,
)
from runtime_core_remote import _protocol as wire
from runtime_core_remote._client._session import Session


def _session(driver: Any) -> Session:
    session: Session = driver.session
    return session


def _index(driver: Any) -> int:
    return int(driver.index)


def _field(value: Any) -> Any:
    """A number, a slot or an operand, as the protocol has it."""
    if isinstance(value, Slot):
        return wire.Slot(value.position)
    if not isinstance(value, Operand):
        return value
    base, offset, shift, nbytes, shape = value
    if not isinstance(base, Slot):
        base, offset = base.handle, base.offset + offset
    is_fixed = not isinstance(shift, Slot)
    return wire.Operand(
        _field(base),
        offset + _field(shift) if is_fixed else offset,
        None if is_fixed else _field(shift),
        _field(nbytes),
        tuple(map(_field, shape)),
    )


def _node(node: Node) -> wire.Node:
    if isinstance(node, LaunchNode):
        program: Any = node.program
        args, (x, y, z) = list(map(_field, node.args)), map(_field, node.grid)
        record = args.pop().base if program.has_record else None
        return wire.LaunchNode(program.id, (x, y, z), args, record)
    device, dst = _index(node.driver), _field(node.dst)
    if isinstance(node, FillNode):
        return wire.FillNode(device, dst, node.pattern)
    return wire.CopyNode(device, _index(node.target), dst, _field(node.src))


class RemoteGraph(GraphRunner):
    """Takes any commands on the devices of one session."""

    takes_transfers = True

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._session = session = _session(batch.nodes[0].driver)
        self._id, self._link = session.new_id(), session.link
        nodes = list(map(_node, batch.nodes))
        slots = [wire.VIEW_SLOT if t is None else t.name for t in batch.slots]
        for node in nodes:
            if isinstance(node, wire.LaunchNode) and node.record:
                slots[node.record.position] = wire.RECORD_SLOT
        self._views, self._records = (
            [i for i, slot in enumerate(slots) if slot == kind]
            for kind in (wire.VIEW_SLOT, wire.RECORD_SLOT)
        )
        dependencies = list(map(tuple, batch.dependencies))
        request = wire.Build(self._id, slots, nodes, dependencies)
        try:
            session.require_fits(request, "the graph")
        except CompileError as error:
            raise BatchRefused(error.message) from None
        self._link.post(request)
        session.free_with(self, self._id)

    @classmethod
    def accepts(cls, first: Node, node: Node) -> bool:
        return _session(first.driver) is _session(node.driver) is _session(node.target)

    def replay(self, table: tuple[Argument, ...], /) -> None:
        self._link.post(wire.Replay(self._id, self._entries(table)))

    def replay_timed(self, table: tuple[Argument, ...], /) -> Callable[[], float]:
        request = wire.Time(self._session.new_id(), self._id, self._entries(table))
        promise = self._link.submit(request)
        return lambda: float(self._link.result(promise))

    def replay_profiled(
        self, table: tuple[Argument, ...], /
    ) -> Callable[[], Iterable[Timing]]:
        request = wire.Profile(self._session.new_id(), self._id, self._entries(table))
        promise, nodes = self._link.submit(request), self.batch.nodes
        drivers = {_index(d): d for node in nodes for d in (node.driver, node.target)}
        return lambda: [
            Timing(node, drivers[device], *rest)
            for node, device, *rest in self._link.result(promise)
        ]

    def explain(self, label: Callable[[int], str]) -> Iterable[str]:
        labels = list(map(label, range(len(self.batch.nodes))))
        request = wire.Explain(self._session.new_id(), self._id, labels)
        return list(self._link.ask(request))

    def _entries(self, table: tuple[Argument, ...]) -> wire.Table:
        entries: list[Any] = list(table)
        for i in self._views:
            entries[i] = entries[i][:2]
        for i in self._records:
            entries[i] = entries[i].handle.id
        return entries
