"""Plain messages, and monitors."""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from pulsing_kernel.client import session
from pulsing_kernel.client.actors import routes_of
from pulsing_kernel.client.connection import ActorCall
from pulsing_kernel.client.handle import Handle, handle_for, route_of
from pulsing_kernel.client.route import Route
from pulsing_kernel.client.session import routes
from pulsing_kernel.client.spawning import Blueprint, ClassFacts
from pulsing_kernel.protocol.frames import CALL, MESSAGE
from pulsing_kernel.protocol.records import Identity, Options
from pulsing_kernel.runtime.job import Job
from pulsing_kernel.runtime.life import hosted
from pulsing_kernel.transport import attachment, threads
from pulsing_kernel.transport.call import Call, current_job
from pulsing_kernel.transport.link import Request


class Down(NamedTuple):
    """The message that a monitor gets when its actor has ended for good."""

    actor: Handle
    reason: str


class Notebook:
    """The class of the actor that gives a notebook or script its mailbox."""


_own: Handle | None = None
_lock = threading.Lock()


def current() -> Handle:
    """The handle of the actor that is running this code, or else of the notebook or script."""
    global _own
    job = current_job.get()
    own_actor = (key for key, life in hosted.items() if life.is_main)
    if actor_id := job.actor.id if isinstance(job, Job) else next(own_actor, None):
        return Handle(routes[actor_id]) if actor_id in routes else _resolve(actor_id)
    with _lock:
        if _own is None or route_of(_own).id not in hosted:
            blueprint = Blueprint(ClassFacts(Notebook), Options(placement="kernel"), (), {})
            _own = blueprint.spawn(f"system/mailbox/{os.getpid()}")
        return _own


def _resolve(actor_id: str) -> Handle:
    return handle_for(session.node().request("identify", actor_id).result())


def _one(actor: Handle | str) -> Route:
    if not isinstance(actor, Handle | str):
        raise TypeError(f"expected an actor's handle or name, not {actor!r}")
    return routes_of(actor)[0]


def send(actor: Handle | str, message: object) -> None:
    """Send a plain message. It goes to the class's `receive` method, or waits for `pk.receive`."""
    _one(actor).connection.submit(ActorCall(), MESSAGE, "receive", (message,), {})


def ask(actor: Handle | str, message: object) -> Call[Any]:
    """A call for what the class's `receive(message)` returns."""
    route = _one(actor)
    if "receive" not in route.identity["methods"]:
        raise TypeError(f"{route.name} has no receive(message) method to answer: use pk.send")
    return route.connection.submit(ActorCall(), CALL, "receive", (message,), {})


def receive(
    match: Callable[[Any], object] | type | None = None, timeout: float | None = None
) -> Any:
    """Block for the first message that `match` accepts. The rest stay, in order.

    `match` is a function, or a class for its instances. A timeout raises TimeoutError.
    """
    actor = hosted[route_of(current()).id].actor
    if actor.receives:
        raise TypeError(f"{actor.name} has a receive method, which gets all of its messages")
    kind = match
    if isinstance(kind, type):
        match = lambda message: isinstance(message, kind)  # noqa: E731
    actor.engine.listen()
    return actor.messages.take(match, timeout)


def monitor(actor: Handle | str) -> None:
    """Have a `pk.Down` message sent here when the actor ends, or now if it has ended."""
    watcher = route_of(current()).id
    for route in routes_of(actor):
        session.node().tell("monitor", route.identity, watcher)


def _on_down(request: Request, watcher: str, identity: Identity, reason: str) -> None:
    if watcher in hosted and (route := routes.get(watcher)):
        down = Down(handle_for(identity), reason)
        threads.callbacks.submit(lambda: send(Handle(route), down))


attachment.handlers["down"] = _on_down
