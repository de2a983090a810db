"""Sending a class to an actor, and finding the latest definition of one."""

import sys
from typing import Any, NamedTuple

from pulsing_kernel.client import description, fingerprint, session
from pulsing_kernel.client.combine import Dependent
from pulsing_kernel.client.connection import ActorCall, ParcelConnection
from pulsing_kernel.client.route import Route
from pulsing_kernel.client.session import routes
from pulsing_kernel.protocol.frames import CONTROL
from pulsing_kernel.protocol.records import Identity
from pulsing_kernel.transport import captures, parcel, threads
from pulsing_kernel.transport.call import Call

_NOTABLE_BYTES = 20 * 10**6


class Code(NamedTuple):
    packed: parcel.Packed
    digest: str


def pack_class(cls: type) -> Code:
    try:
        packed = parcel.pack(cls, frozen=True)
    except Exception as error:
        raise captures.unsendable(f"the class {cls.__name__}", {cls.__name__: cls}, error) from None
    if packed[2] > _NOTABLE_BYTES:
        for name, value in captures.captured(cls).items():
            is_code = callable(value) and hasattr(value, "__qualname__")
            if not is_code and (size := captures.pickled_size(value)) > _NOTABLE_BYTES:
                session.note(
                    f"{cls.__name__} mentions the variable {name!r} ({size / 1e6:,.0f} MB), "
                    "which is copied for its actors. "
                    f"For arrays, {name} = pk.shm.share({name}) avoids that."
                )
    return Code(packed, fingerprint.of_code(cls))


def latest_class(route: Route) -> type | None:
    """The class that now goes by the name of the actor's."""
    module, name = route.identity["module"], route.identity["type"]
    nested = route.cls is not None and route.cls.__qualname__ != name
    candidates = [None if nested else getattr(sys.modules.get(module), name, None)]
    for found in (*candidates, session.registered.get(name), route.cls):
        cls = found.__wrapped__ if hasattr(type(found), "wraps_class") else found  # type: ignore[union-attr]
        if isinstance(cls, type) and cls.__module__ == module:
            return cls
    return None


def outdated() -> dict[Route, str]:
    """Actors whose class or helpers have been redefined, each with a digest of the new code."""
    digests: dict[type, str] = {}

    def digest(cls: type) -> str:
        return digests.get(cls) or digests.setdefault(cls, fingerprint.of_code(cls))

    found = {}
    for route in {route.name: route for route in list(routes.values())}.values():  # the newest
        if route.cls is None or (latest := latest_class(route)) is None:
            continue
        # An actor in this process has no copy: it sees redefined helpers at once.
        if digest(latest) != (route.code_digest or digest(route.cls)):
            found[route] = digest(latest)
    return found


def send_upgrade(route: Route, cls: type, code: Code | None = None) -> Call[Any]:
    """Queue an upgrade. The result of the call applies it to handles and to restarts."""
    connection = route.connection
    if connection.closed:
        connection = route.connect(connection) or connection
    packed: Any = cls, (), 0
    if isinstance(connection, ParcelConnection):
        code = code or pack_class(cls)
        packed = connection.portable(code.packed)
    body, regions, _ = code.packed if code else (b"", (), 0)
    identity: Identity = {
        **route.identity,
        "module": str(cls.__module__),
        "type": cls.__name__,
        "methods": description.methods(cls),
    }
    marks = fingerprint.of_constructor(cls) if identity["keep"] else {}
    details = identity, body, description.traits(cls), marks

    def apply(sent: Call[Any]) -> None:
        if (error := sent.exception()) is None:
            session.node().request("upgraded", *details, attached=regions).exception()
            route.cls, route.code_digest = cls, code.digest if code else None
            route.learn(identity)
        applied.finish(error=error)

    sent = connection.submit(ActorCall(), CONTROL, "upgrade", (), {}, packed)
    applied = Dependent[Any]([sent], sent.label)
    sent.watch(lambda: threads.workers.submit(lambda: apply(sent)))
    return applied
