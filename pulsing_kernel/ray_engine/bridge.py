"""The spawner's end of the tunnel to one life of a Ray actor."""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import ray

from pulsing_kernel.client import session
from pulsing_kernel.client.connection import ParcelConnection
from pulsing_kernel.client.route import Route
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.protocol.records import Options
from pulsing_kernel.ray_engine import arrays, cluster
from pulsing_kernel.ray_engine.exchanges import Exchanges
from pulsing_kernel.ray_engine.host import Host
from pulsing_kernel.ray_engine.tunnel import (
    DIRECT,
    LINK,
    MOST_EXCHANGES,
    Frame,
    Tunnel,
    decode,
    encode,
)
from pulsing_kernel.shm import counters
from pulsing_kernel.transport import interrupts, reactor, threads
from pulsing_kernel.transport.link import Request
from pulsing_kernel.transport.parcel import Packed

NOTE_SECONDS = 15  # of waiting for room on the cluster, before the user is told
WAIT_SECONDS = 300  # and before the actor is given up
_DISCONNECTED = "ended when this process disconnected from Ray"


@cache
def _host_class() -> Any:
    return ray.remote(max_concurrency=MOST_EXCHANGES, enable_task_events=False)(Host)


class RayConnection(ParcelConnection):
    borrows = True

    def __init__(self, route: Route, bridge: Bridge) -> None:
        super().__init__(route)
        self.transmit = partial(bridge.post, DIRECT)  # type: ignore[method-assign]
        self.flush = bridge.flush  # type: ignore[method-assign]
        self.source = bridge.exchanges
        self.closed = False

    def pack(self, name: str, args: Any, kwargs: Any) -> tuple[Any, Any, int]:
        return self.portable(super().pack(name, args, kwargs))

    def portable(self, packed: Packed) -> tuple[Any, Any, int]:
        return arrays.export(packed, store=True)

    def adopt(self, attached: Any) -> Any:
        return arrays.fetch(attached)


class Bridge(Tunnel):
    """Takes frames from the moment that it is made, and holds them until the actor has started."""

    stores = True

    def __init__(self, route: Route) -> None:
        super().__init__(first_lane=3)
        self.exchanges = Exchanges(self._on_return)
        self.connection = RayConnection(route, self)
        self._lock = threading.RLock()
        self._outbox: list[Frame] = []
        self._sent = 0
        self._session = cluster.session()
        self._actor: Any = None
        self._exchange: Any = None  # the Ray method, once the actor has a machine
        self._request: Request | None = None  # the node's, which is answered with the cause
        self._cause: str | None = None

    def start(self, request: Request, options: Options, arguments: tuple[Any, ...]) -> None:
        """Block until Ray has found the actor a machine."""
        route = self.connection.route
        with self._lock:
            if self._cause is not None:
                return request.answer(self._cause)
            self._request = request
            self.open_lane(LINK, socket.socket(fileno=request.fds.pop().detach()))
        try:
            if where := self._schedule(options, arguments):
                session.node().tell("placed", route.id, *where)
                self._exchange = self._actor.exchange.remote
                self._pump()
                self._watch_session()
        except ServiceError as refusal:
            self.end(f"could not be started: {refusal.message}")
        except Exception as error:
            needs = "pulsing-kernel must be installed on every machine. " * (
                "No module" in str(error)
            )
            self.end(f"could not be started on Ray. {needs}{error}")

    def end(self, cause: str) -> None:
        with self._lock:
            if self._cause is not None:
                return
            self._cause, self._exchange, self._outbox = cause, None, []
            self.connection.closed = True
        threads.workers.submit(self._kill)
        self.close_lanes()

    def on_link_end(self) -> None:
        """All that the actor said has reached the node, which may now hear how it ended."""
        self.end("has ended")
        if self._request is not None:
            self._request.answer(self._cause)

    def on_direct(self, kind: int, ident: int, cell: int, body: bytes, pieces: Any) -> None:
        self.connection.on_frame(kind, ident, cell, body, pieces)

    @interrupts.protected
    def post(
        self, lane: int, kind: int, ident: int, cell: int, body: bytes, attached: Sequence[Any] = ()
    ) -> bool:
        with self._lock:
            if self._cause is not None:
                return False
            goes_now = self._exchange and len(self.exchanges.open) < MOST_EXCHANGES
            if attached and lane == DIRECT and not goes_now:  # the caller may change its arrays
                attached = arrays.detached(attached)
            self._outbox.append((lane, kind, ident, cell, body, attached))
            if goes_now:
                self._pump()
        return True

    def flush(self) -> None:
        """Nothing can overtake the calls: the node's word follows them through this tunnel."""

    def _schedule(self, options: Options, arguments: tuple[Any, ...]) -> tuple[str, int] | None:
        began, noted, where = time.monotonic(), False, None
        while self._cause is None and self._is_connected():
            if where is not None and ray.wait([where], timeout=1)[0]:
                return ray.get(where)  # type: ignore[no-any-return]
            cluster.require_a_machine(options)
            waited = time.monotonic() - began
            needs = f"room for {cluster.demands(options) or 'an actor'} on the Ray cluster"
            if where is None:
                self._actor = (
                    _host_class().options(**cluster.scheduling(options)).remote(*arguments)
                )
                where = self._actor.locate.remote()
            elif waited > WAIT_SECONDS:
                self.end(f"could not be started: there was no {needs} within {WAIT_SECONDS} s")
            elif waited > NOTE_SECONDS and not noted:
                noted = True
                session.note(f"Actor {self.connection.route.name!r} is waiting for {needs}.")
        self._kill()  # `end` may have come before there was anything to kill
        return None

    def _pump(self) -> None:
        """Send what is waiting, and keep an exchange open for what the actor has to say."""
        with self._lock:
            waiting = len(self.exchanges.open)
            if not self._exchange or waiting == MOST_EXCHANGES or (waiting and not self._outbox):
                return
            if not ray.is_initialized():  # the call would start a cluster on this machine
                return self.end(_DISCONNECTED)
            frames, self._outbox = self._outbox, []
            _count(frames)
            try:
                reference = self._exchange(encode(self._sent, frames))
            except Exception as error:
                return self._lose(error)
            self._sent += 1
            self.exchanges.add(reference)

    def _on_return(self, batch: Any) -> None:
        """May run on Ray's own thread, which must not wait for the lock: its holder may need it."""
        try:
            if isinstance(batch, Exception):
                raise batch
            frames = decode(batch)[1]
            _count(frames)
            self.apply(frames)
        except Exception as error:
            return threads.workers.submit(partial(self._lose, error))
        if self._outbox or not self.exchanges.open:
            threads.workers.submit(self._pump)

    def _lose(self, error: Exception) -> None:
        if self._is_connected():
            reason = str(error).strip().splitlines()[-1:]
            self.end(f"was lost by Ray: {''.join(reason) or repr(error)}")

    def _is_connected(self) -> bool:
        if self._session is None or cluster.session() != self._session:
            self.end(_DISCONNECTED)
        return self._cause != _DISCONNECTED

    def _watch_session(self) -> None:
        """After `ray.shutdown()`, exchanges never return."""
        if self._cause is None and self._is_connected():
            reactor.current().later(1, self._watch_session)

    def _kill(self) -> None:
        if self._actor is not None and cluster.session() == self._session:
            with suppress(ray.exceptions.RayError):
                ray.kill(self._actor)


def _count(frames: list[Frame]) -> None:
    size = 0
    for lane, _, _, _, body, attached in frames:
        size += len(body)
        for piece in attached:
            size += getattr(piece if lane == DIRECT else piece[1], "nbytes", 0)
    counters.own.process[counters.NETWORK_BYTES] += size
