"""Callers at the other end of a socket."""

import os
import select
import socket
from collections.abc import Callable, Sequence
from pickle import dumps
from typing import Any

from pulsing_kernel.protocol.frames import (
    FAILURE,
    INSPECT,
    ITEM,
    MESSAGE,
    PLAIN_RESULT,
    PRINTED,
    RESULT,
    STREAM_CREDIT_BYTES,
)
from pulsing_kernel.runtime.actor import Actor
from pulsing_kernel.runtime.job import Caller, Job
from pulsing_kernel.transport import attachment, failures, parcel, reactor
from pulsing_kernel.transport.channel import Channel
from pulsing_kernel.transport.parcel import PLAIN
from pulsing_kernel.transport.text import uncopied

# Run before an answer leaves, while `attachment.printed` is set.
output_flushers: list[Callable[[], object]] = []


class Inbound:
    """The sockets of many callers, read as one source."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._channels: dict[int, Channel] = {}
        self._only: Channel | None = None
        self._doorbell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._epoll.register(self._doorbell, select.EPOLLIN)
        self.source = reactor.Source(self._epoll.fileno(), self._read)
        self.source.release()

    def add(self, channel: Channel) -> None:
        self._channels[channel.fd] = channel
        self._only = channel if len(self._channels) == 1 else None
        self._epoll.register(channel.fd, select.EPOLLIN)

    def remove(self, channel: Channel) -> None:
        if self._channels.pop(channel.fd, None):
            self._only = None
            self._epoll.unregister(channel.fd)

    def ring(self) -> None:
        """Wake the thread that is waiting for frames."""
        os.eventfd_write(self._doorbell, 1)

    def _read(self) -> None:
        if (only := self._only) is not None and only.read():
            return
        for fd, _ in self._epoll.poll(0, 64):
            if fd == self._doorbell:
                os.eventfd_read(fd)
            elif channel := self._channels.get(fd):
                channel.read()


class ParcelCaller(Caller):
    """Another Python process, which sends and takes parcels."""

    def __init__(self, actor: Actor, send: Callable[..., object]) -> None:
        super().__init__()
        self._actor = actor
        self._send = send  # takes a frame

    def open(self, job: Job) -> Any:
        return parcel.unpack(job.payload, job.attached)

    def reply(self, job: Job, kind: int, value: object) -> int:
        if type(value) in PLAIN:
            if kind == RESULT and not attachment.printed:
                self._send(PLAIN_RESULT, job.ident, 0, dumps(value, 5))
                return 0
            body, size = dumps(value, 5), 0
            attached: Sequence[Any] = ()
        else:
            body, attached, size = self.pack(job, value)
        cost = 1 + size // STREAM_CREDIT_BYTES if kind == ITEM else 0
        if attachment.printed and job.kind != MESSAGE:  # messages are acknowledged by the reactor
            kind |= _flush_output()
        self._send(kind, job.ident, cost, body, attached)
        return cost

    def pack(self, job: Job, value: object) -> parcel.Packed:
        if parcel.is_plain((value,)):
            return dumps(value, 5), (), 0
        try:
            return parcel.pack(uncopied(value))
        except Exception as error:
            from pulsing_kernel.transport.captures import unsendable

            what = f"the result of {self._actor.name}.{job.name}"
            raise unsendable(what, {"result": value}, error) from None

    def fail(self, job: Job, error: BaseException) -> None:
        body = failures.pack_failure(error)
        self._send(FAILURE | _flush_output(), job.ident, 0, body)


class SocketCaller(ParcelCaller):
    def __init__(self, actor: Actor, inbound: Inbound, fd: int) -> None:
        self._inbound = inbound
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self.channel = Channel(sock, self._on_frame, self.close, reactor.current().when_writable)
        super().__init__(actor, self.channel.send)
        actor.callers.add(self)
        inbound.add(self.channel)

    def _on_frame(self, kind: int, ident: int, cell: int, body: bytes, fds: Sequence[int]) -> None:
        job = Job(self._actor, self, kind, ident, cell, body)
        if fds:
            job.attached = parcel.adopt(fds)
        self._actor.accept(job)

    def close(self) -> None:
        self._inbound.remove(self.channel)
        self.channel.close()
        self._actor.disconnect(self)


class JsonCaller(SocketCaller):
    """The node, on behalf of a mounted service. It sends data, and unpickles nothing."""

    def open(self, job: Job) -> Any:
        import json

        from pulsing_kernel.protocol.signatures import arguments_for

        name, body, job.request_context = json.loads(job.payload)
        if job.kind != INSPECT:
            body = arguments_for(getattr(self._actor.instance, name), body)
        return name, (), body

    def reply(self, job: Job, kind: int, value: object) -> int:
        import msgspec

        if job.items is not None:
            raise TypeError("a service operation returns one value, not a generator")
        body = msgspec.json.encode(value, enc_hook=_as_list)
        self.channel.send(kind | _flush_output(), job.ident, 0, body)
        return 0

    def fail(self, job: Job, error: BaseException) -> None:
        import json

        from pulsing_kernel.protocol.errors import ServiceError

        if isinstance(error, ServiceError):
            report = error.code.value, error.message
        else:
            report = "INTERNAL", failures.describe(error)
        self.channel.send(FAILURE | _flush_output(), job.ident, 0, json.dumps(report).encode())


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a service returns JSON data, not a {type(value).__name__}")


def _flush_output() -> int:
    if not attachment.printed:
        return 0
    for flush in output_flushers:
        flush()
    return PRINTED
