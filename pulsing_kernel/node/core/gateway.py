"""The root's ZeroMQ sockets: one for the owning user, and, when asked for, one for CURVE keys."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

import zmq

from pulsing_kernel.node.core.context import Caller, Context, continue_trace
from pulsing_kernel.node.core.root import Root
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.manifest import Access

MAX_FRAME_BYTES = 32 << 20  # ZeroMQ drops the connection of a caller that announces more
_TURN = 16  # messages handled before the event loop gets a turn
_READABLE = int(zmq.POLLIN)
_EVENTS = int(zmq.EVENTS)
_MORE = int(zmq.SNDMORE | zmq.DONTWAIT)
_LAST = int(zmq.DONTWAIT)

Frames = list[zmq.Frame]


class _Reader:
    """Hands each message of a socket to `on_message`, from the event loop."""

    def __init__(
        self, socket: zmq.Socket[bytes], on_message: Callable[[_Reader, Frames], None]
    ) -> None:
        self.socket = socket
        self._on_message = on_message
        self._reading = False
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(socket.fileno(), self._read)
        self._loop.call_soon(self._read)

    def send(self, frames: list[bytes]) -> None:
        if self.socket.closed:
            return
        for frame in frames[:-1]:
            self.socket.send(frame, _MORE)
        self.socket.send(frames[-1], _LAST)
        if not self._reading:  # sending can swallow the edge that announces the next message
            self._loop.call_soon(self._read)

    def close(self) -> None:
        self._loop.remove_reader(self.socket.fileno())
        self.socket.close()

    def _read(self) -> None:
        socket, self._reading = self.socket, True
        try:
            for _ in range(_TURN):
                if socket.closed or not socket.get(_EVENTS) & _READABLE:  # type: ignore[operator]
                    return
                frames = [socket.recv(copy=False)]
                while frames[-1].more:
                    frames.append(socket.recv(copy=False))
                self._on_message(self, frames)
            self._loop.call_soon(self._read)
        finally:
            self._reading = False


class Gateway:
    def __init__(self, root: Root) -> None:
        self.allowed: dict[str, Access] = {}  # by public key
        self.address: str | None = None
        self.public_key: str | None = None
        self._root = root
        self._context = zmq.Context()
        self._local: _Reader | None = None
        self._remote: _Reader | None = None
        self._doorman: _Reader | None = None

    def publish(self, address: str) -> None:
        socket = self._router()
        socket.set(zmq.IPC_FILTER_UID, os.getuid())
        socket.bind(address)
        self._local = _Reader(socket, self._on_local)

    def listen(self, address: str, key_file: str | None) -> None:
        from pulsing_kernel.transport import keys

        if self._remote is not None:
            raise ServiceError(Code.CONFLICT, f"the node is already listening on {self.address}")
        if not address.startswith("tcp://"):
            raise ServiceError(Code.INVALID_ARGUMENT, "give an address such as tcp://0.0.0.0:7700")
        if self._doorman is None:  # before the bind: without it, ZeroMQ lets any key in
            doorman = self._context.socket(zmq.REP)
            doorman.bind("inproc://zeromq.zap.01")
            self._doorman = _Reader(doorman, self._on_handshake)
        socket = self._router()
        try:
            pair = keys.load("node", key_file)
            socket.curve_secretkey, socket.curve_server = keys.to_curve(pair.secret), True
            socket.zap_domain, socket.handshake_ivl = b"pulsing", 5000
            socket.bind(address)
        except (OSError, ValueError, zmq.ZMQError) as error:
            socket.close()
            raise ServiceError(
                Code.INVALID_ARGUMENT, f"cannot listen on {address}: {error}"
            ) from None
        self.address, self.public_key = socket.get_string(zmq.LAST_ENDPOINT), pair.public
        self._remote = _Reader(socket, self._on_remote)

    def stop_listening(self) -> None:
        if self._remote is not None:
            self._remote.close()
        self._remote = self.address = None

    def close(self) -> None:
        """Give the last replies a moment to leave."""
        for reader in (self._local, self._remote, self._doorman):
            if reader is not None:
                reader.close()
        self._context.term()

    def describe(self) -> dict[str, Any]:
        allowed = [{"key": key, "access": access} for key, access in self.allowed.items()]
        return {"address": self.address, "server_key": self.public_key, "allowed": allowed}

    def _router(self) -> zmq.Socket[bytes]:
        socket = self._context.socket(zmq.ROUTER)
        socket.maxmsgsize, socket.rcvhwm, socket.sndhwm = MAX_FRAME_BYTES, 8, 4096
        socket.linger = 100
        return socket

    def _on_handshake(self, reader: _Reader, frames: Frames) -> None:
        version, sequence, key = frames[0].bytes, frames[1].bytes, frames[-1].bytes.hex()
        listed = frames[5].bytes == b"CURVE" and key in self.allowed
        if not listed:
            context = Context(Caller(key, None, None), continue_trace(None), operation="connect")
            self._root.audit.record(context, Code.PERMISSION_DENIED, False)
        reader.send([version, sequence, b"200" if listed else b"400", b"", key.encode(), b""])

    def _on_local(self, reader: _Reader, frames: Frames) -> None:
        pid = str(frames[1].get("Peer-Address")).rpartition(":")[2]
        self._pass_on(reader, frames, Caller.local(int(pid)))

    def _on_remote(self, reader: _Reader, frames: Frames) -> None:
        key = str(frames[1].get("User-Id"))
        self._pass_on(reader, frames, Caller(key, self.allowed.get(key), None))

    def _pass_on(self, reader: _Reader, frames: Frames, caller: Caller) -> None:
        message = [frame.bytes for frame in frames[:6]]
        routing = 2 if len(message) > 2 and not message[1] else 1  # REQ sockets add an empty frame
        route = message[:routing]
        self._root.receive(message[routing:], caller, lambda reply: reader.send(route + reply))
