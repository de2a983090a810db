"""Requests in both directions between a process and its node, as plain data."""

import itertools
import marshal
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.frames import FAILURE, REQUEST, RESULT
from pulsing_kernel.transport import interrupts
from pulsing_kernel.transport.channel import Channel, HasFileno, WhenWritable, close_all


class Descriptor:
    """A file descriptor that closes when it is collected."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def fileno(self) -> int:
        return self._fd

    def detach(self) -> int:
        fd, self._fd = self._fd, -1
        return fd

    def __del__(self, close: Callable[[Sequence[int]], None] = close_all) -> None:
        close([self._fd])


@interrupts.protected
def socket_pair() -> tuple[socket.socket, Descriptor]:
    """An end to keep and an end to send."""
    near, far = socket.socketpair()
    return near, Descriptor(far.detach())


class Request:
    """What a handler gets before its arguments. It may answer later, or not at all."""

    def __init__(self, channel: Channel, ident: int, fds: list[Descriptor]) -> None:
        self._channel = channel
        self._ident = ident
        self.fds = fds

    def answer(self, value: Any = None, attached: Sequence[HasFileno] = ()) -> None:
        if self._ident:
            self._channel.send(RESULT, self._ident, 0, marshal.dumps(value), attached)

    def refuse(self, error: ServiceError) -> None:
        if self._ident:
            body = marshal.dumps((error.code.value, error.message, error.trace_id))
            self._channel.send(FAILURE, self._ident, 0, body)

    def fail(self, operation: str, error: Exception) -> None:
        """Refuse with what a handler raised."""
        if not isinstance(error, ServiceError):
            import traceback

            traceback.print_exception(error)
            error = ServiceError(Code.INTERNAL, f"{operation} failed: {error!r}")
        self.refuse(error)


# Gets the answer, or a ServiceError, and the descriptors that came with it.
Then = Callable[[Any, list[Descriptor]], object]


class Link:
    def __init__(
        self,
        sock: socket.socket,
        handlers: Mapping[str, Callable[..., object]],
        on_end: Callable[[], None],
        when_writable: WhenWritable,
    ) -> None:
        self.channel = Channel(sock, self._on_frame, on_end, when_writable)
        self._handlers = handlers
        self._ids = itertools.count(1)
        self._asked: dict[int, Then] = {}

    @interrupts.protected
    def tell(self, operation: str, *args: Any, attached: Sequence[HasFileno] = ()) -> None:
        self.channel.send(REQUEST, 0, 0, marshal.dumps((operation, args)), attached)

    @interrupts.protected
    def ask(
        self, then: Then, operation: str, *args: Any, attached: Sequence[HasFileno] = ()
    ) -> None:
        """`then` is called exactly once, even if the other end is gone."""
        body = marshal.dumps((operation, args))
        ident = next(self._ids)
        self._asked[ident] = then
        if not self.channel.send(REQUEST, ident, 0, body, attached):
            self._give_up(ident)

    def close(self) -> None:
        self.channel.close()
        for ident in list(self._asked):
            self._give_up(ident)

    def _give_up(self, ident: int) -> None:
        if then := self._asked.pop(ident, None):
            then(ServiceError(Code.UNAVAILABLE, "the process at the other end has ended"), [])

    def _on_frame(self, kind: int, ident: int, _: int, body: bytes, fds: Sequence[int]) -> None:
        value, attached = marshal.loads(body), [Descriptor(fd) for fd in fds]
        if kind != REQUEST:
            if then := self._asked.pop(ident, None):
                then(value if kind == RESULT else ServiceError(*value), attached)
            return
        request = Request(self.channel, ident, attached)
        try:
            if -1 in fds:
                raise ServiceError(Code.RESOURCE_EXHAUSTED, "too many open files: raise ulimit -n")
            self._handlers[value[0]](request, *value[1])
        except Exception as error:  # the frames behind this one must still be handled
            request.fail(value[0], error)
