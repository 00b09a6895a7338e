"""Links between servers, which the client sets up when they are first needed."""

from __future__ import annotations

import threading
import warnings
from typing import NamedTuple
from weakref import WeakKeyDictionary

from runtime_core import DeviceLost, DeviceUnavailable
from runtime_core_remote import _protocol as wire
from runtime_core_remote._client._session import Session
from runtime_core_remote._platform import after_fork


class _Route(NamedTuple):
    """A link's id in each session, or None if there is no link to be had."""

    ids: tuple[int, int] | None
    # A link is made again after a loss, which may have been its own.
    losses: int


_routes = WeakKeyDictionary[Session, WeakKeyDictionary[Session, _Route]]()
_lock = threading.RLock()


@after_fork
def _reset_lock() -> None:
    """A thread that held the lock at the fork does not exist in the child."""
    global _lock
    _lock = threading.RLock()


def can_link(a: Session, b: Session) -> bool:
    """Whether two servers reach each other. If they never have, this warns once."""
    with _lock:
        if route := _known(a, b):
            return route.ids is not None
        try:
            _link(a, b)
        except DeviceUnavailable as error:
            _note(a, b, None)
            warnings.warn(
                f"{error.message}. Copies between them pass through this process.",
                RuntimeWarning,
                stacklevel=2,
            )
        return can_link(a, b)


def find_link(a: Session, b: Session) -> tuple[int, int]:
    """The ids of their link, for servers that `can_link`."""
    route = _known(a, b)
    if route and route.ids and route.losses == a.losses + b.losses:
        return route.ids
    with _lock:
        if route is _known(a, b):
            try:
                _link(a, b)
            except DeviceUnavailable as error:
                raise DeviceLost(
                    error.message, hint="a later call tries again"
                ) from None
    return find_link(a, b)


def _known(a: Session, b: Session) -> _Route | None:
    own = _routes.get(a)
    return None if own is None else own.get(b)


def _note(a: Session, b: Session, ids: tuple[int, int] | None) -> None:
    old, losses = _known(a, b), a.losses + b.losses
    _routes.setdefault(a, WeakKeyDictionary())[b] = _Route(ids, losses)
    _routes.setdefault(b, WeakKeyDictionary())[a] = _Route(ids and ids[::-1], losses)
    if old and old.ids:
        for session, id in zip((a, b), old.ids, strict=True):
            session.channel.post_nowait(wire.Unlink(id))


def _link(a: Session, b: Session) -> None:
    problems, timeout_s = [], min(a.timeout_s, b.timeout_s)
    for caller, host in [(a, b), (b, a)]:
        # A ticket lasts only moments, so the caller must not be behind with its work.
        caller.channel.ask(wire.Ping(caller.new_id()))
        invite = wire.Invite(host.new_id(), caller.address, timeout_s)
        try:
            ticket = host.channel.ask(invite)
            dial = wire.Dial(
                caller.new_id(), host.address, timeout_s, ticket, host.place
            )
            caller.channel.ask(dial)
        except DeviceUnavailable as error:
            problems.append(f"{caller.address} {error.message}")
        else:
            a.is_linked = b.is_linked = True
            caller.alerts.links[dial.id] = host.alerts
            host.alerts.links[invite.id] = caller.alerts
            _note(caller, host, (dial.id, invite.id))
            return
    raise DeviceUnavailable(
        f"{a.address} and {b.address} cannot reach each other: {'; '.join(problems)}"
    )
