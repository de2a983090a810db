"""Another process's node, over ZeroMQ."""

import json
import os
import re
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import zmq
from zmq.utils.monitor import parse_monitor_message

from pulsing_kernel.client.combine import gather
from pulsing_kernel.client.system import Opener, System
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport import interrupts, keys, reactor
from pulsing_kernel.transport.call import Call

_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_LOST: dict[int, tuple[Code, str]] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: (Code.PERMISSION_DENIED, "does not list the key {key}"),
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: (Code.UNAVAILABLE, "hung up: check server_key"),
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: (Code.UNAVAILABLE, "is not a node with that server_key"),
    zmq.EVENT_CONNECT_RETRIED: (Code.UNAVAILABLE, "does not accept connections"),
    zmq.EVENT_DISCONNECTED: (Code.UNAVAILABLE, "closed the connection"),
}


def _has_message(socket: Any) -> bool:
    return bool(socket.get(_EVENTS) & _READABLE)


class _Request(Call[Any]):
    def __init__(self, source: reactor.Source, forget: Callable[[], object]) -> None:
        super().__init__(source=source)
        self._forget = forget

    def withdraw(self) -> None:
        self._forget()


class _Line:
    """One connection. When it is lost, what was sent on it fails and is never sent again."""

    def __init__(self, address: str, server_key: str | None, pair: keys.KeyPair | None) -> None:
        self.lost: ServiceError | None = None
        self.calls: dict[str, tuple[Call[Any], Opener]] = {}
        self._legacy: deque[tuple[Call[Any], Opener, list[bytes]]] = deque()
        self._address, self._key = address, pair and pair.public
        self._lock = threading.RLock()
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket = socket
        socket.linger, socket.sndhwm, socket.rcvhwm = 0, 0, 0
        socket.heartbeat_ivl, socket.heartbeat_timeout = 2000, 10_000
        if server_key and pair:
            socket.curve_serverkey = keys.to_curve(server_key)
            socket.curve_publickey, socket.curve_secretkey = map(keys.to_curve, pair)
        self._monitor = socket.get_monitor_socket(sum(_LOST))
        self._replies = reactor.Source(socket.fileno(), self._read)
        self._events = reactor.Source(self._monitor.fileno(), self._read_events)
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            self.close(ServiceError(Code.INVALID_ARGUMENT, f"cannot connect to {address}: {error}"))
        self._read_events()
        self._events.release()

    @interrupts.protected
    def exchange(self, request_id: str | None, frames: list[bytes], open: Opener) -> Call[Any]:
        call = _Request(self._replies, lambda: self.calls.pop(request_id or "", None))
        self._replies.claim()
        with self._lock:
            if self.lost is not None:
                call.finish(error=self.lost)
            elif request_id is not None:
                self.calls[request_id] = call, open
                self._socket.send_multipart(frames)
            else:  # with no id to match a reply by, these go one at a time
                self._legacy.append((call, open, frames))
                if len(self._legacy) == 1:
                    self._socket.send_multipart(frames)
            self._read()  # sending can swallow the edge that announces a reply
        return call

    def close(self, reason: ServiceError) -> None:
        with self._lock:
            if self.lost is None:
                self.lost = reason
                self._replies.close()
                self._events.close()
                self._socket.disable_monitor()
                self._monitor.close()
                self._socket.close()
                for call in self.waiting():
                    call.finish(error=reason)

    def waiting(self) -> list[Call[Any]]:
        return [entry[0] for entry in [*self.calls.values()]] + [e[0] for e in [*self._legacy]]

    def _read(self) -> None:
        with self._lock:
            while self.lost is None and _has_message(self._socket):
                frames = self._socket.recv_multipart()
                if len(frames) == 1 and self._legacy:
                    call, open, _ = self._legacy.popleft()
                    call.finish(frames, open=open)
                    if self._legacy:
                        self._socket.send_multipart(self._legacy[0][2])
                elif waiting := self.calls.pop(json.loads(frames[0]).get("request_id"), None):
                    waiting[0].finish(frames, open=waiting[1])

    def _read_events(self) -> None:
        with self._lock:
            if self.lost is None and _has_message(self._monitor):
                code, text = _LOST[parse_monitor_message(self._monitor.recv_multipart())["event"]]
                self._read()
                self.close(ServiceError(code, f"{self._address} {text.format(key=self._key)}"))


class RemoteSystem(System):
    """A node that `pk.connect` reached. After a lost connection, a request makes a new one."""

    def __init__(self, address: str, server_key: str | None, pair: keys.KeyPair | None) -> None:
        self._details = address, server_key, pair
        self._line: _Line | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._line is not None:
            self._line.close(ServiceError(Code.UNAVAILABLE, "the connection was closed"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._line is not None and reactor is not None:
            line, reason = self._line, ServiceError(Code.UNAVAILABLE, "the connection was closed")
            gather(line.waiting(), return_exceptions=True).watch(
                lambda: reactor.current().soon(lambda: line.close(reason))
            )

    def __repr__(self) -> str:
        return f"<Pulsing node at {self._details[0]}>"

    def _exchange(self, request_id: str | None, frames: list[bytes], open: Opener) -> Call[Any]:
        interrupts.guard()
        with self._lock:
            if self._line is None or self._line.lost is not None:
                self._line = _Line(*self._details)
            line = self._line
        return line.exchange(request_id, frames, open)


def connect(
    address: str,
    server_key: str | None = None,
    *,
    key_file: str | os.PathLike[str] | None = None,
    timeout: float = 10.0,
) -> RemoteSystem:
    """Reach another node, and check that it answers.

    A `tcp://` address needs the node's `server_key`, and its owner must have allowed
    `pk.public_key(key_file)`. The user's own nodes are also at `ipc://` addresses, with no keys.
    """
    if not isinstance(address, str) or not address.startswith(("tcp://", "ipc://")):
        raise ValueError(f"an address starts with tcp:// or ipc://, unlike {address!r}")
    remote = address.startswith("tcp://")
    if remote and not re.fullmatch("[0-9a-f]{64}", server_key or ""):
        raise ValueError("server_key must be the 64 hex digits that `%pulsing listen` shows there")
    system = RemoteSystem(address, server_key, keys.load("client", key_file) if remote else None)
    __tracebackhide__ = True
    system.request("runtime@1", "ping", timeout=timeout).result()
    return system


def public_key(key_file: str | os.PathLike[str] | None = None) -> str:
    """The key by which other nodes know this user. The key file is made on first use."""
    return keys.load("client", key_file).public
