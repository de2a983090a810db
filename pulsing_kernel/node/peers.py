"""The processes that are attached to the node."""

import asyncio
import select
import socket
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.shm.counters import Table
from pulsing_kernel.transport.channel import Channel
from pulsing_kernel.transport.link import Descriptor, Link


def when_writable(fd: int, job: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()

    def once() -> None:
        loop.remove_writer(fd)
        job()

    loop.add_writer(fd, once)


def watch(channel: Channel) -> None:
    asyncio.get_running_loop().add_reader(channel.fd, channel.read)


def unwatch(channel: Channel) -> None:
    loop = asyncio.get_running_loop()
    loop.remove_reader(channel.fd)
    loop.remove_writer(channel.fd)


class _Bound(dict[str, Callable[..., object]]):
    def __init__(self, peer: Peer, handlers: Mapping[str, Callable[..., object]]) -> None:
        self._peer, self._handlers = peer, handlers

    def __missing__(self, name: str) -> Callable[..., object]:
        self[name] = partial(self._handlers[name], self._peer)
        return self[name]


class Peer:
    """The owner, a worker, or a forked child of either."""

    def __init__(
        self,
        sock: socket.socket,
        pid: int,
        handlers: Mapping[str, Callable[..., object]],
        on_end: Callable[[Peer], None],
    ) -> None:
        self.pid = pid
        self.alive = True
        self.table: Table | None = None
        self.link = Link(sock, _Bound(self, handlers), self.close, when_writable)
        self.tell = self.link.tell
        self._on_end = on_end
        watch(self.link.channel)

    async def ask(self, operation: str, *args: object) -> tuple[Any, list[Descriptor]]:
        future: asyncio.Future[tuple[Any, list[Descriptor]]] = asyncio.Future()

        def then(value: Any, fds: list[Descriptor]) -> None:
            if not future.done():
                future.set_result((value, fds))

        self.link.ask(then, operation, *args)
        value, fds = await future
        if isinstance(value, ServiceError):
            raise value
        return value, fds

    def catch_up(self) -> None:
        """Handle what the process has already sent."""
        while self.alive and self.link.channel.read():
            pass

    def close(self) -> None:
        if self.alive:
            self.alive = False
            unwatch(self.link.channel)
            self.link.close()
            self._on_end(self)


class Peers:
    """All of them. Each link keeps its own order, but the node reads the links in any order."""

    def __init__(self) -> None:
        self._by_fd: dict[int, Peer] = {}
        self._readable = select.epoll()  # a socket leaves it by being closed

    def __iter__(self) -> Iterator[Peer]:
        return iter(self._by_fd.values())

    def add(self, peer: Peer) -> None:
        self._by_fd[peer.link.channel.fd] = peer
        self._readable.register(peer.link.channel.fd, select.EPOLLIN)

    def remove(self, peer: Peer) -> None:
        del self._by_fd[peer.link.channel.fd]

    def catch_up(self, asker: int | None) -> None:
        """Handle what has been sent by every process but the one with that pid.

        A handle or a name can come back through a second process before the spawn has been read.
        Never call this from a link's handler, which runs in the middle of a read.
        """
        for fd, _ in self._readable.poll(0):
            if (peer := self._by_fd.get(fd)) and peer.pid != asker:
                peer.catch_up()
