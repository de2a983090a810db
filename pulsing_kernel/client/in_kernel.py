"""placement="kernel": actors in the caller's own process, on threads that they share.

Values are copied as they would be between processes. What cannot be pickled is passed as it is.
"""

import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import TYPE_CHECKING, Any

from pulsing_kernel.client.connection import Connection
from pulsing_kernel.client.route import Route
from pulsing_kernel.client.session import routes
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.frames import FAILURE, ITEM, STREAM_CREDIT_BYTES
from pulsing_kernel.protocol.records import Birth, Obituary, Spawn
from pulsing_kernel.runtime.actor import Actor
from pulsing_kernel.runtime.callers import Inbound
from pulsing_kernel.runtime.job import Caller, Job
from pulsing_kernel.runtime.life import Life, Recipe, hosted
from pulsing_kernel.shm import counters
from pulsing_kernel.transport import attachment, interrupts, threads
from pulsing_kernel.transport.call import Raised
from pulsing_kernel.transport.clone import clone
from pulsing_kernel.transport.link import Request
from pulsing_kernel.transport.parcel import is_plain

if TYPE_CHECKING:
    import asyncio

_FIRST_SLOT = 2  # after those of the process and of its own actor
_free_slots: list[int] = []
_next_slot = _FIRST_SLOT
_lock = threading.RLock()


@cache
def _inbound() -> Inbound:
    return Inbound()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pulsing-async-actors", daemon=True).start()
    return loop


class SharedThreads:
    """An idle actor has no thread."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._working = threading.Lock()
        self._again = False

    def wake(self) -> None:
        self._again = True
        if self._working.acquire(False):
            threads.workers.submit(self._work)

    def _work(self) -> None:
        while True:
            self._again = False
            try:
                self._actor.work()
            finally:
                self._working.release()
            if not self._again or not self._working.acquire(False):
                return

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        with _lock:
            loop = _loop()
        loop.call_soon_threadsafe(loop.create_task, coroutine)

    def begin(self, job: Job) -> None:
        attachment.enter_cell(job.cell)

    def refresh(self) -> None:
        """Frames are read as they arrive."""

    listen = refresh


class LocalConnection(Connection, Caller):
    """Both ends of a connection within one process."""

    def __init__(self, route: Route) -> None:
        Connection.__init__(self, route)
        Caller.__init__(self)
        self._actor = hosted[route.id].actor
        self.closed = False

    @interrupts.exposed
    def pack(self, name: str, args: Any, kwargs: Any) -> tuple[Any, Any, int]:
        args, kwargs, size = _copies(args, kwargs)
        return (name, args, kwargs), (), size

    def transmit(self, kind: int, ident: int, cell: int, body: Any, attached: Any) -> bool:
        if not self.closed:
            self._actor.accept(Job(self._actor, self, kind, ident, cell, body))
        return not self.closed

    def reply(self, job: Job, kind: int, value: object) -> int:
        (value,), _, size = _copies((value,), {})
        cost = 1 + size // STREAM_CREDIT_BYTES if kind == ITEM else 0
        self.deliver(kind, job.ident, value, None, cost)
        return cost

    def fail(self, job: Job, error: BaseException) -> None:
        self.deliver(FAILURE, job.ident, error, Raised)


def _copies(args: Any, kwargs: Any) -> tuple[Any, Any, int]:
    if is_plain(args) and is_plain(kwargs.values()):
        return args, kwargs, 0
    copies = [clone(value) for value in (*args, *kwargs.values())]
    values = [value for value, _ in copies]
    keywords = dict(zip(kwargs, values[len(args) :], strict=True))
    return values[: len(args)], keywords, sum(size for _, size in copies)


def spawn(node: attachment.Attachment, request: Spawn, cls: type, args: Any, kwargs: Any) -> Route:
    args, kwargs, _ = _copies(args, kwargs)  # as they are now, for every restart
    return _spawn(node, request, lambda: (cls, *_copies(args, kwargs)[:2]))


@interrupts.protected
def _spawn(node: attachment.Attachment, request: Spawn, recipe: Recipe) -> Route:
    if _retire_all not in node.on_end:
        node.on_end.append(_retire_all)
    life = _new_life(request["birth"], recipe)
    route = Route.to(request["identity"])
    route.connection = connection = LocalConnection(route)
    route.dial = lambda: LocalConnection(route) if route.id in hosted else None
    node.link.ask(connection.on_obituary, "spawn", request)
    life.start()
    return route


def _new_life(birth: Birth, recipe: Recipe) -> Life:
    global _next_slot
    with _lock:
        if _free_slots:
            slot = _free_slots.pop()
            counters.own.clear(slot)
        elif _next_slot < counters.SLOTS:
            slot, _next_slot = _next_slot, _next_slot + 1
        else:
            limit = counters.SLOTS - _FIRST_SLOT
            raise ServiceError(Code.RESOURCE_EXHAUSTED, f"a process holds at most {limit:,} actors")
    return Life(birth, recipe, slot, SharedThreads, _inbound)


def _on_retire(request: Request, actor_id: str, obituary: Obituary) -> None:
    connection = route.connection if (route := routes.get(actor_id)) else None
    _retire(actor_id, obituary["final"])
    if isinstance(connection, LocalConnection):  # the node may know it only as the next life's
        connection.on_obituary(obituary)


def _retire(actor_id: str, final: bool) -> None:
    """One life is over. Unless it was the last, the next takes calls but awaits `revive`."""
    old = hosted.pop(actor_id, None) if final else hosted.get(actor_id)
    if old is None:
        return
    old.abandon()
    if not old.actor.running:  # a stuck call would go on counting in the slot
        _free_slots.append(old.slot)
    if not final:
        _new_life(old.birth, old.recipe).upgraded_to = old.upgraded_to


def _retire_all() -> None:
    for actor_id in [key for key, life in hosted.items() if not life.is_main]:
        _retire(actor_id, True)


def _revive(request: Request, actor_id: str) -> None:
    hosted[actor_id].start()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _inbound.cache_clear()
    _loop.cache_clear()


attachment.handlers.update(retire_kernel=_on_retire, revive=_revive)
os.register_at_fork(after_in_child=_after_fork)
