"""Starts sandboxes, for attached processes and for the node's own services."""

import asyncio
import json
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pulsing_kernel.node import peers
from pulsing_kernel.node.core.context import Caller
from pulsing_kernel.node.core.root import Respond, Root
from pulsing_kernel.node.processes import Process, Processes
from pulsing_kernel.node.template import Recipe
from pulsing_kernel.protocol import wire
from pulsing_kernel.protocol.manifest import Access
from pulsing_kernel.transport.link import Descriptor

if TYPE_CHECKING:
    from pulsing_kernel.transport.call import Call

_ENV = {"LANG": "C.UTF-8"}  # all that their template ever holds
_STOP_SECONDS = 2.0


class _Reader:
    def __init__(self, fd: int, read: Callable[[], object]) -> None:
        self._fd = fd
        asyncio.get_running_loop().add_reader(fd, read)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._fd)
        asyncio.get_running_loop().remove_writer(self._fd)


class Sandboxes:
    """It is the `Place` of the workers that the node hosts itself."""

    reader = _Reader
    when_writable = staticmethod(peers.when_writable)

    def __init__(self, processes: Processes, root: Root) -> None:
        self._processes = processes
        self._root = root
        self._wardens: set[Process] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, preload: list[str], fds: list[Descriptor]) -> None:
        task = asyncio.create_task(self._start(preload, *fds))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def later(self, delay: float, job: Callable[[], object]) -> None:
        asyncio.get_running_loop().call_later(delay, job)

    def request(self, sender: str, service: str, operation: str, body: object) -> Call[Any]:
        from pulsing_kernel.transport.call import Call

        call: Call[Any] = Call()
        frames = wire.encode_request(service, operation, body, None, None)[1]
        self.relay(partial(call.finish, open=wire.decode_reply), sender, service, frames)
        return call

    def relay(self, respond: Respond, sender: str, service: str, frames: list[bytes]) -> None:
        """A grant lets a worker use an extension, but never change the node."""
        target = self._root.directory.services.get(service)
        is_extension = target is not None and target.manifest.kind == "extension"
        caller = Caller(f"sandbox:{sender}", Access.OPERATE if is_extension else Access.READ, 0)
        self._root.receive(frames, caller, respond)

    async def stop(self) -> None:
        """Let each warden end its tree and remove its home folder."""
        for warden in self._wardens:
            warden.signal(signal.SIGTERM)
        if self._wardens:
            await asyncio.wait([warden.exited for warden in self._wardens], timeout=_STOP_SECONDS)

    async def _start(self, preload: list[str], output: Descriptor, *sockets: Descriptor) -> None:
        recipe = Recipe(_ENV, preload, "pulsing_kernel.worker.sandboxed", "numpy" in preload)
        try:
            async with self._processes.turn:
                warden = await self._processes.start(recipe, output.fileno(), output.fileno())
            with warden.link:
                socket.send_fds(warden.link, [b"."], [sock.fileno() for sock in sockets])
        except OSError as error:
            with suppress(OSError), socket.socket(fileno=sockets[0].detach()) as lifeline:
                lifeline.recv(1)  # closing with the spec unread would reset the other end
                lifeline.send(json.dumps({"cause": f"could not be started: {error}"}).encode())
        else:
            self._wardens.add(warden)
            warden.exited.add_done_callback(lambda _: self._wardens.discard(warden))
