"""Finding and controlling actors. These are functions, so that no method name can clash."""

from typing import Any

from pulsing_kernel.client import session
from pulsing_kernel.client.combine import gather
from pulsing_kernel.client.handle import Handle, handle_for, route_of
from pulsing_kernel.client.pool import Pool
from pulsing_kernel.client.route import Route
from pulsing_kernel.client.system import request, system
from pulsing_kernel.client.upgrading import latest_class, send_upgrade
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.wire import ROOT_PATH
from pulsing_kernel.transport.call import Call

Target = Handle | Pool | str
_AT_ONCE = 64


def resolve(name: str) -> Any:
    """The handle of the actor with this name. Raises ServiceError (NOT_FOUND) if there is none."""
    if not isinstance(name, str):
        raise TypeError(f"pk.resolve takes an actor's name, not {name!r}")
    if name == ROOT_PATH:
        return system().core
    __tracebackhide__ = True
    return handle_for(session.node().request("resolve", str(name)).result())


def routes_of(target: Target) -> list[Route]:
    if isinstance(target, str) and target != ROOT_PATH:
        target = resolve(target)
    if isinstance(target, Handle | Pool):
        return [route_of(handle) for handle in (target if isinstance(target, Pool) else [target])]
    raise TypeError(f"expected an actor's handle, a pool or an actor's name, not {target!r}")


def stop(actor: Target, timeout: float = 1.0) -> None:
    """End an actor or a pool, and return when it has ended. Stopping it again does nothing.

    Calls that were already sent get `timeout` seconds to finish. Then they are interrupted and fail
    with ActorDied, and `on_stop` runs. An actor that ignores the interrupt is killed.
    """
    living = [route for route in routes_of(actor) if route.obituary is None]
    for stopping in _ask("stop", living, timeout):
        error = stopping.exception()
        if error and not (isinstance(error, ServiceError) and error.code == Code.NOT_FOUND):
            raise error


def restart(actor: Target, timeout: float = 1.0) -> None:
    """Stop the actor as `stop` would, and return once `__init__` has run again.

    Handles stay valid.
    """
    gather(_ask("restart", routes_of(actor), timeout)).result()


def upgrade(actor: Target, cls: Any = None) -> None:
    """Swap in `cls`, or the latest definition of the actor's class, after the calls already sent.

    State, process and handles stay. If the class or its `on_upgrade` fails, the actor keeps its old
    class and attributes, and the exception is raised here.
    """
    cls = getattr(cls, "__wrapped__", cls)
    if cls is not None and not isinstance(cls, type):
        raise TypeError(f"pk.upgrade takes a class as its second argument, not {cls!r}")
    upgrades = []
    for route in routes_of(actor):
        if (new := cls or latest_class(route)) is None:
            kind = route.identity["type"]
            raise LookupError(f"{kind} is not defined here: run its cell, or pass the class")
        if route.obituary is None or not isinstance(actor, Pool):
            upgrades.append(send_upgrade(route, new))
    __tracebackhide__ = True
    gather(upgrades).result()
    if isinstance(actor, Pool) and upgrades and new is not None:
        actor._use(new)


def _ask(operation: str, routes: list[Route], timeout: float) -> list[Call[Any]]:
    """A large pool goes a part at a time, which keeps within the operation's concurrency limit."""
    calls: list[Call[Any]] = []
    for route in routes:
        if len(calls) >= _AT_ONCE:
            calls[-_AT_ONCE].exception()
        route.connection.flush()
        calls.append(request("actors@1", operation, {"name": route.id, "timeout_secs": timeout}))
    return calls
