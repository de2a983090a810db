"""What users hold: a handle to an actor, and its methods."""

import inspect
import weakref
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Self

from pulsing_kernel.client import description
from pulsing_kernel.client.connection import ActorCall
from pulsing_kernel.client.route import Claim, Route
from pulsing_kernel.client.stream import Flow, Stream
from pulsing_kernel.protocol.errors import nearest
from pulsing_kernel.protocol.frames import CALL, STREAM, TELL
from pulsing_kernel.protocol.records import Identity


class Method:
    def __init__(self, claim: Claim, name: str) -> None:
        self._claim = claim
        self._route = claim.route
        self._info = claim.route.identity["methods"][name]
        self._streams = self._info["streams"]
        self.__name__ = name
        self.__doc__ = self._info["doc"]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        submit = self._route.connection.submit
        if not self._streams:
            return submit(ActorCall(), CALL, self.__name__, args, kwargs)
        submit(flow := Flow(), STREAM, self.__name__, args, kwargs)
        return Stream(flow)

    def tell(self, /, *args: Any, **kwargs: Any) -> None:
        """Send the call and want no answer. If it fails, its traceback is printed."""
        self._route.connection.submit(ActorCall(), TELL, self.__name__, args, kwargs)

    def map(self, *iterables: Iterable[Any], **options: Any) -> Iterator[Any]:
        """As for a pool, with this one actor."""
        from pulsing_kernel.client.pool import Pool

        return getattr(Pool([Handle(self._route)]), self.__name__).map(*iterables, **options)  # type: ignore[no-any-return]

    @property
    def __signature__(self) -> inspect.Signature:
        return description.signature(self._info, self._route.cls, self.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (Handle(self._route), self.__name__)

    def __repr__(self) -> str:
        return f"<method {self._route.name}.{self.__name__}{self.__signature__}>"


class Handle:
    """A reference to an actor. Its attributes are the public methods of the actor's class.

    Calling one sends the call at once and returns a `Call`, or a `Stream` for a generator. Awaiting
    the handle waits for `__init__`. It can be passed to other actors.
    """

    __slots__ = ("__dict__", "__weakref__", "_claim")
    _never_cloned = True
    _claim: Claim

    def __new__(cls, route: Route) -> Handle:
        handle: Handle | None = route.handle() if route.handle else None
        if handle is None:
            handle = super().__new__(cls)
            object.__setattr__(handle, "_claim", route.claim())
            route.handle = weakref.ref(handle)
        return handle

    def __getattr__(self, name: str) -> Method:
        route = self._claim.route
        if name not in route.identity["methods"] and not name.startswith("_"):
            route.refresh()
        if name not in route.identity["methods"]:
            guess = "" if name.startswith("_") else nearest(name, list(route.identity["methods"]))
            raise AttributeError(
                f"actor {route.name!r} has no public method {name!r}.{guess} "
                "Its attributes stay in its process: add a method that returns one."
            )
        method = self.__dict__[name] = Method(self._claim, name)
        return method

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"setting {name!r} on a handle would not reach the actor: call a method"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._claim.route.id == other._claim.route.id

    def __hash__(self) -> int:
        return hash(self._claim.route.id)

    def __dir__(self) -> list[str]:
        return list(self._claim.route.identity["methods"])

    def __await__(self) -> Generator[Any, None, Self]:
        __tracebackhide__ = True
        yield from self._claim.route.ready().__await__()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        self._claim.route.pin()
        return handle_for, (self._claim.route.identity,)

    def __repr__(self) -> str:
        route = self._claim.route
        state = f", which {route.obituary['cause']}" if route.obituary else ""
        return f"<{route.identity['type']} actor {route.name!r}{state}>"


def handle_for(identity: Identity) -> Handle:
    return Handle(Route.to(identity))


def route_of(handle: Handle) -> Route:
    return handle._claim.route
