"""The Ray actor, which runs on the far machine."""

import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import ray

from pulsing_kernel.ray_engine import arrays
from pulsing_kernel.ray_engine.tunnel import (
    COUNTS,
    DIRECT,
    LINK,
    MOST_EXCHANGES,
    Frame,
    Tunnel,
    decode,
    encode,
)
from pulsing_kernel.runtime.actor import Actor
from pulsing_kernel.runtime.callers import ParcelCaller
from pulsing_kernel.runtime.job import Job
from pulsing_kernel.shm import counters, region
from pulsing_kernel.transport import attachment, parcel, reactor
from pulsing_kernel.worker import main as worker

_COUNTS_SECONDS = 0.5  # between looks at the counters of an actor that sends nothing


class Host:
    """Ray's threads only carry frames. The actor has a thread of its own."""

    def __init__(self, body: bytes, pieces: list[arrays.Piece]) -> None:
        reactor.SPIN = 0  # no answer comes through Ray that soon, and polling would hold the GIL
        self._end = _FarEnd()
        near, far = socket.socketpair()
        self._end.open_lane(LINK, near)
        arguments = partial(parcel.unpack, body, arrays.fetch(pieces))
        threading.Thread(target=self._live, args=(far, [arguments]), daemon=True).start()

    def locate(self) -> tuple[str, int]:
        return ray.util.get_node_ip_address(), os.getpid()

    def exchange(self, batch: Any) -> Any:
        """Take the spawner's frames, and return when there are some for it."""
        return self._end.exchange(*decode(batch))

    def _live(self, link: socket.socket, arguments: list[Any]) -> None:
        node = attachment.Attachment(link, "")
        region.observers.clear()  # the node's machine does not have this one's memory
        life, around = worker.await_birth(node, arguments)
        sys.path += [folder for folder in around["path"] if folder not in sys.path]
        if backend := around["env"].get("MPLBACKEND"):
            os.environ["MPLBACKEND"] = backend
        self._end.welcome(life.actor)
        worker.serve(life, reads=False)
        node.link.channel.wait_flushed(5)
        node.close()


class _Spawner(ParcelCaller):
    def __init__(self, actor: Actor, tunnel: Tunnel) -> None:
        super().__init__(actor, partial(tunnel.post, DIRECT))

    def pack(self, job: Job, value: object) -> Any:
        return arrays.export(super().pack(job, value), store=False)

    def accept(self, kind: int, ident: int, cell: int, body: bytes, pieces: Any) -> None:
        job = Job(self._actor, self, kind, ident, cell, body)
        if pieces:
            job.attached = arrays.fetch(pieces)
        self._actor.accept(job)


class _FarEnd(Tunnel):
    """Exchanges wait here in order. The oldest takes the output, so one is usually ready for it."""

    def __init__(self) -> None:
        super().__init__(first_lane=4)
        self._lock = threading.Lock()
        self._arrived = 0
        self._waiting: deque[SimpleQueue[None]] = deque()  # a bell for each exchange
        self._ahead: dict[int, SimpleQueue[None]] = {}  # of those that came before their turn
        self._outbox: list[Frame] = []
        self._counts = b""
        self._spawner: _Spawner | None = None
        self._early: list[tuple[Any, ...]] = []  # calls that came before the actor's birth
        self._welcoming = threading.Lock()

    def welcome(self, actor: Actor) -> None:
        with self._welcoming:
            self._spawner = _Spawner(actor, self)
            for frame in self._early:
                self._spawner.accept(*frame)
            self._early.clear()

    def on_direct(self, *frame: Any) -> None:
        with self._welcoming:
            if self._spawner is None:
                self._early.append(frame)
            else:
                self._spawner.accept(*frame)

    def post(
        self, lane: int, kind: int, ident: int, cell: int, body: bytes, attached: Sequence[Any] = ()
    ) -> bool:
        with self._lock:
            self._outbox.append((lane, kind, ident, cell, body, attached))
            if self._waiting and len(self._outbox) == 1:
                self._waiting[0].put(None)
        return True

    def exchange(self, number: int, frames: list[Frame]) -> Any:
        bell: SimpleQueue[None] = SimpleQueue()
        waiting = self._waiting
        with self._lock:
            if number != self._arrived:  # Ray does not keep the order of calls to a threaded actor
                self._ahead[number] = bell
        if number in self._ahead:
            bell.get()
            del self._ahead[number]
        self.apply(frames)
        with self._lock:
            self._arrived += 1
            if self._arrived in self._ahead:
                self._ahead[self._arrived].put(None)
            waiting.append(bell)
            if self._outbox or len(waiting) == MOST_EXCHANGES:  # the spawner needs one back
                waiting[0].put(None)
        while not self._is_due(bell, holds_arrays=any(frame[5] for frame in frames)):
            continue
        with self._lock:
            waiting.popleft()
            frames, self._outbox = self._outbox, []
            self._counts = counts = counters.own.first_slots.tobytes()
        return encode(number, [(COUNTS, 0, 0, 0, counts, ()), *frames])

    def _is_due(self, bell: SimpleQueue[None], holds_arrays: bool) -> bool:
        """Ray keeps an exchange's arrays in its store for as long as the exchange is open."""
        try:
            bell.get(timeout=_COUNTS_SECONDS)
        except Empty:
            news = self._counts != counters.own.first_slots.tobytes()
            return self._waiting[0] is bell and (news or holds_arrays)
        return True
