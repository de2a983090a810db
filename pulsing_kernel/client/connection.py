"""The calls in flight to one life of an actor."""

import itertools
import socket
import threading
from collections.abc import Callable
from pickle import dumps, loads
from typing import TYPE_CHECKING, Any

from pulsing_kernel.client import session, tracing
from pulsing_kernel.protocol.errors import ActorDied, ServiceError
from pulsing_kernel.protocol.frames import (
    CANCEL,
    FAILURE,
    ITEM,
    MESSAGE,
    OPENED,
    PLAIN_RESULT,
    PRINTED,
    STREAM,
    TELL,
    TRACED_CELL,
)
from pulsing_kernel.protocol.records import Obituary
from pulsing_kernel.transport import attachment, failures, interrupts, lingering, parcel, reactor
from pulsing_kernel.transport.call import Call, Raised
from pulsing_kernel.transport.channel import Channel
from pulsing_kernel.transport.parcel import is_plain
from pulsing_kernel.transport.text import uncopied

if TYPE_CHECKING:
    from pulsing_kernel.client.route import Route

MAILBOX_CALLS = 10_000  # of one caller; past either limit, the caller waits
MAILBOX_BYTES = 1 << 30

Opener = Callable[[Any], Any] | None


class ActorCall(Call[Any]):
    """`Connection.submit` fills it in."""

    __slots__ = ("connection", "ident", "kind", "name", "size")
    connection: Connection
    name: str
    kind: int
    ident: int
    size: int

    def waits_for(self) -> list[str]:
        return [] if self.finished else [self.connection.route.id]

    def withdraw(self) -> None:
        if self.connection.settle(self.ident):
            self.connection.signal(CANCEL, self.ident)

    def on_item(self, value: Any, open: Opener, cost: int) -> None:
        """Only streams get items."""


class Connection:
    """By itself, one that is closed: its route makes another when a call needs it."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.source: reactor.Inlet | None = None
        self.closed = True
        self.pending: dict[int, ActorCall] = {}
        self.over = threading.Event()  # the node has said how this life ended
        self._ids = itertools.count(1)
        self._bytes = 0
        self._room: list[Call[None]] = []

    def pack(self, name: str, args: Any, kwargs: Any) -> tuple[Any, Any, int]:
        raise NotImplementedError

    def transmit(self, kind: int, ident: int, cell: int, body: Any, attached: Any) -> bool:
        """False if nothing was sent."""
        raise NotImplementedError

    def signal(self, kind: int, ident: int, number: int = 0) -> None:
        self.transmit(kind, ident, number, b"", ())

    def flush(self) -> None:
        """Block until what was sent has left this process."""

    def close(self) -> None:
        self.closed = True

    @interrupts.protected
    def submit(
        self, call: ActorCall, kind: int, name: str, args: Any, kwargs: Any, packed: Any = None
    ) -> ActorCall:
        """Send a call, first waiting for room in the mailbox if there is none."""
        interrupts.guard()
        if self.closed:
            return self.route.resubmit(self, call, kind, name, args, kwargs, packed)
        pending, source = self.pending, self.source
        if len(pending) >= MAILBOX_CALLS or self._bytes > MAILBOX_BYTES:
            self._wait_for_room()
        body, attached, size = packed or self.pack(name, args, kwargs)
        ident = call.ident = next(self._ids)
        call.connection, call.name, call.kind = self, name, kind
        call.label, call.source, call.size = f"{self.route.name}.{name}", source, size
        if size:
            self._bytes += size
        if source is not None and not source.claimed:
            source.claim()
        pending[ident] = call
        if (cell := attachment.current_cell()) >= TRACED_CELL:
            tracing.observe_call(call, args, kwargs)
        if self.transmit(kind, ident, cell, body, attached):
            return call
        if not self.settle(ident):  # the actor's end has failed it already
            return call
        return self.route.resubmit(self, call, kind, name, args, kwargs, packed)

    def settle(self, ident: int) -> ActorCall | None:
        """Take a call out of the mailbox's count."""
        call = self.pending.pop(ident, None)
        if call is not None and call.size:
            self._bytes -= call.size
        if self._room and len(self.pending) < MAILBOX_CALLS * 0.9 and self._bytes <= MAILBOX_BYTES:
            while self._room:
                self._room.pop().finish()
        return call

    def deliver(self, kind: int, ident: int, value: Any, open: Opener, cost: int = 0) -> None:
        if kind == ITEM:
            if call := self.pending.get(ident):
                call.on_item(value, open, cost)
        elif kind == OPENED:
            self._become_stream(ident)
        elif call := self.settle(ident):
            call.finish(value, None, open, kind == FAILURE)

    def on_obituary(self, obituary: Obituary | ServiceError, _: object = None) -> None:
        if isinstance(obituary, ServiceError):
            gone = attachment.current is None or attachment.current.link.channel.broken
            cause = "ended with its node" if gone else f"cannot be reached: {obituary.message}"
            obituary = Obituary(cause=cause, logs="", final=True, error=None)
        self.close()
        if obituary["final"]:
            self.route.bury(obituary)
        self.over.set()
        lost = 0
        for ident in list(self.pending):
            if call := self.settle(ident):
                lost += call.kind in (TELL, MESSAGE)
                call.finish(obituary, open=self.route.death, failed=True)
        while self._room:
            self._room.pop().finish()
        if lost:
            died = ActorDied(self.route.name, obituary["cause"])
            session.note(f"{lost:,} call(s) sent with tell or send did not finish: {died}")

    @interrupts.exposed
    def _wait_for_room(self) -> None:
        room = Waiter(self, "room in the mailbox")
        self._room.append(room)
        self.settle(0)  # the room may have come meanwhile
        room.result()

    def _become_stream(self, ident: int) -> None:
        from pulsing_kernel.client.stream import Flow, Stream

        if call := self.pending.get(ident):
            flow = Flow(call.label, call.source)
            flow.connection, flow.name, flow.kind = self, call.name, STREAM
            flow.ident, flow.size = ident, call.size
            self.pending[ident] = flow
            call.finish(Stream(flow))


class Waiter(Call[None]):
    """A wait for an actor that is not itself a call."""

    def __init__(self, connection: Connection, label: str) -> None:
        super().__init__(label, connection.source)
        self._actor = connection.route.id

    def waits_for(self) -> list[str]:
        return [] if self.finished else [self._actor]


class ParcelConnection(Connection):
    """To an actor in another process."""

    borrows = False  # `transmit` copies the arrays itself

    @interrupts.exposed
    def pack(self, name: str, args: Any, kwargs: Any) -> tuple[Any, Any, int]:
        if is_plain(args) and (not kwargs or is_plain(kwargs.values())):
            return dumps((name, args, kwargs), 5), (), 0
        try:
            if not self.borrows and (packed := parcel.pack_one_array(name, args, kwargs)):
                return packed
            return parcel.pack((name, [*map(uncopied, args)], kwargs), borrow=self.borrows)
        except Exception as error:
            raise self.route.unsendable(name, args, kwargs, error) from None

    def portable(self, packed: parcel.Packed) -> Any:
        """A parcel as `transmit` takes it."""
        return packed

    def adopt(self, attached: Any) -> parcel.Attached:
        return parcel.adopt(attached)

    def on_frame(self, kind: int, ident: int, cost: int, body: bytes, attached: Any) -> None:
        if kind == PLAIN_RESULT:
            if call := self.settle(ident):
                call.finish(loads(body))
            return
        arrived = kind, body, self.adopt(attached) if attached else ()
        self.deliver(kind & ~PRINTED, ident, arrived, _open, cost)


class SocketConnection(ParcelConnection):
    source: reactor.Source

    def __init__(self, route: Route, sock: socket.socket) -> None:
        super().__init__(route)
        self._channel = Channel(sock, self.on_frame, self._on_end, reactor.current().when_writable)
        self.source = reactor.Source(self._channel.fd, self._channel.read)
        self.transmit = self._channel.send  # type: ignore[method-assign]
        self.closed = False

    def flush(self) -> None:
        self._channel.wait_flushed(1.0)

    def close(self) -> None:
        self.source.catch_up()  # answers that the actor gave before it ended
        with self.source.reading:
            self._on_end()

    def _on_end(self) -> None:
        self.closed = True
        self.source.close()
        self._channel.close()


def _open(arrived: tuple[int, bytes, parcel.Attached]) -> Any:
    kind, body, attached = arrived
    if kind & PRINTED:
        session.catch_up_output()
    if kind & ~PRINTED == FAILURE:
        return Raised(failures.unpack_failure(body))
    if attached:
        lingering.keep(attached, pooled_only=True)
    return parcel.unpack(body, attached)
