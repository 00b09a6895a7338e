"""The server's first process. It admits callers, and forks a worker for each.

It has one thread, opens no device and sees no session's data, so a fork is safe, quick
and inherits nothing of another session.
"""

from __future__ import annotations

import itertools
import os
import secrets
import selectors
import signal
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from runtime_core import Error
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._handshake import Caller
from runtime_core_remote._server._log import Log, unblock_stderr
from runtime_core_remote._server._settings import Settings
from runtime_core_remote._server._start import (
    listen,
    load_tls,
    make_cache,
    name_devices,
    require_transport,
)
from runtime_core_remote._server._tickets import Door
from runtime_core_remote._server._worker import run_worker

# Past this, the oldest caller is refused, so idle connections cannot lock others out.
_MAX_CALLERS = 256
_STDIN = 0
_STOPS = (signal.SIGTERM, signal.SIGINT)


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C, and return once every worker has ended."""
    tls, pin = load_tls(settings)
    require_transport(settings)
    make_cache(settings)
    with listen(settings) as sock:
        # The parent may have ignored SIGCHLD, and then no child could be waited for.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        names = name_devices(settings.device)
        unblock_stderr()
        token = wire.read_token() or secrets.token_urlsafe(24)
        listener = _Listener(sock, replace(settings, device=names), token, tls, pin)
        address = wire.join_address(*sock.getsockname()[:2])
        lines = [f"Serving {' '.join(names)} at remote://{address}"]
        if not wire.read_token():
            lines.append(f"Clients need {wire.TOKEN_VARIABLE}={token}")
        if pin:
            lines.append(f"Clients can pin with RUNTIME_CORE_REMOTE_TLS={pin}")
        print("\n".join(lines), flush=True)
        listener.run()


class _Worker(NamedTuple):
    """`door` passes the worker each connection that names one of its tickets."""

    log: Log
    door: socket.socket


class _Listener:
    def __init__(
        self,
        sock: socket.socket,
        settings: Settings,
        token: str,
        tls: ssl.SSLContext | None,
        pin: str | None,
    ) -> None:
        self._pin = pin
        self._socket, self._settings = sock, settings
        self._token, self._tls, self._log = token, tls, Log(token)
        self._callers: dict[int, Caller] = {}  # by descriptor, oldest first
        self._workers: dict[int, _Worker] = {}  # by process id
        self._numbers = itertools.count(1)
        self._is_stopping = False
        self._selector = selectors.PollSelector()
        self._signals = socket.socketpair()
        for each in (sock, *self._signals):
            each.setblocking(False)
        self._selector.register(sock, selectors.EVENT_READ)
        self._selector.register(self._signals[0], selectors.EVENT_READ)
        if settings.watch_stdin:
            self._selector.register(_STDIN, selectors.EVENT_READ)
        signal.set_wakeup_fd(self._signals[1].fileno(), warn_on_full_buffer=False)
        for number in (*_STOPS, signal.SIGCHLD):
            signal.signal(number, self._on_signal)

    def run(self) -> None:
        try:
            while not self._is_stopping:
                ready = self._selector.select(self._expire())
                self._reap(os.WNOHANG)
                for key, _ in ready:
                    if key.fileobj is self._socket:
                        self._accept()
                    elif key.fileobj is self._signals[0]:
                        self._signals[0].recv(4096)
                    elif key.fd in self._callers:
                        self._advance(key.fd)
                    elif key.fd == _STDIN:
                        self._is_stopping |= not os.read(_STDIN, 4096)
        finally:
            # A worker has nothing to save, and may be inside an endless kernel.
            for worker in self._workers:
                os.kill(worker, signal.SIGKILL)
            self._reap(0)
            self._log.write("stopped")

    def _on_signal(self, number: int, _: object) -> None:
        self._is_stopping |= number in _STOPS

    def _accept(self) -> None:
        try:
            sock, peer = self._socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            self._log.write(f"cannot accept a connection: {error}")
            time.sleep(0.1)  # the connection still waits, so the loop would spin
            return
        if len(self._callers) >= _MAX_CALLERS:
            oldest = self._take(next(iter(self._callers)))
            self._refuse(oldest, f"over {_MAX_CALLERS} handshakes are under way")
        address = wire.join_address(*peer[:2])
        self._callers[sock.fileno()] = Caller(sock, address, self._token, self._tls)
        self._selector.register(sock.fileno(), selectors.EVENT_READ)

    def _advance(self, descriptor: int) -> None:
        try:
            event = next(self._callers[descriptor].steps, None)
        except Error as error:
            self._refuse(self._take(descriptor), error.message, error.hint)
        except OSError as error:
            self._refuse(self._take(descriptor), f"the handshake failed: {error}")
        else:
            if event:
                self._selector.modify(descriptor, event)
            elif (caller := self._take(descriptor)).ticket:
                self._hand_over(caller, caller.ticket)
            else:
                self._start_session(caller)

    def _hand_over(self, caller: Caller, ticket: bytes) -> None:
        with caller.socket:
            try:
                door = self._workers[wire.TICKET_NAME.unpack(ticket)[0]].door
                socket.send_fds(door, [ticket], [caller.socket.fileno()])
            except (KeyError, OSError):
                self._log.write(f"refused {caller.peer}: no session takes its ticket")

    def _expire(self) -> float | None:
        """Refuse the callers whose time is up, and return the next one's time left."""
        limit_s = self._settings.handshake_timeout
        for descriptor, caller in list(self._callers.items()):
            if (left_s := caller.since_s + limit_s - time.monotonic()) > 0:
                return left_s
            self._refuse(
                self._take(descriptor),
                f"a handshake's limit (--handshake-timeout) is {limit_s:g} s",
            )
        return None

    def _take(self, descriptor: int) -> Caller:
        self._selector.unregister(descriptor)
        return self._callers.pop(descriptor)

    def _refuse(self, caller: Caller, message: str, hint: str | None = None) -> None:
        self._log.write(f"refused {caller.peer}: {message}")
        caller.refuse(message, hint)

    def _start_session(self, caller: Caller) -> None:
        if len(self._workers) >= (limit := self._settings.max_sessions):
            message = f"the server is at its limit (--max-sessions) of {limit} sessions"
            self._refuse(caller, message, "try again when a session has ended")
            return
        log, parent = self._log.about(f"session {next(self._numbers)}"), os.getpid()
        try:
            ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
            worker = os.fork()
        except OSError as error:
            self._refuse(caller, f"the server cannot start a worker: {error}")
            return
        if worker:
            ours.setblocking(False)
            self._workers[worker] = _Worker(log, ours)
            theirs.close()
            caller.socket.close()
            return
        try:
            self._leave()
            log.write(f"started for {caller.peer} in process {os.getpid()}")
            own, client = caller.socket.getsockname(), caller.socket.getpeername()
            door = Door(theirs, own[:2], client[0], self._tls, self._pin)
            run_worker(caller.socket, door, self._settings, log, parent)
        except BaseException as error:
            log.write(f"failed: {error!r}")
        finally:
            os._exit(1)

    def _leave(self) -> None:
        """In a new worker, drop the listener's signal handlers and sockets."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the listener acts on Ctrl-C
        others = [caller.socket for caller in self._callers.values()]
        others += [worker.door for worker in self._workers.values()]
        for each in (self._socket, *self._signals, *others):
            each.close()

    def _reap(self, options: int) -> None:
        with suppress(ChildProcessError):
            while self._workers and (found := os.waitpid(-1, options))[0]:
                if found[0] not in self._workers:
                    continue
                log, door = self._workers.pop(found[0])
                door.close()
                status = os.waitstatus_to_exitcode(found[1])
                # A worker that exits with status 0 has itself logged why it ended.
                if status and self._is_stopping:
                    log.write("ended: the server is stopping")
                elif status:
                    cause = signal.strsignal(-status) if status < 0 else status
                    log.write(f"ended: its worker crashed: {cause}")
