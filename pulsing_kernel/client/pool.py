"""Several actors of one class behind one set of methods."""

import itertools
import operator
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from pulsing_kernel.client.combine import Arrivals, gather
from pulsing_kernel.client.handle import Handle, route_of
from pulsing_kernel.client.progress import Progress
from pulsing_kernel.protocol.errors import Unsendable
from pulsing_kernel.transport.call import Call

if TYPE_CHECKING:
    from pulsing_kernel.client.spawning import Blueprint

MOST_ACTORS = 10_000
_DEPTH = 2  # calls that `map` keeps with each actor, so that it never waits for the next
_AHEAD = 32  # results for each actor that `map` may hold behind a slow item


class Pool:
    """Its attributes are the actors' methods. A call goes to the least busy actor that lives.

    Iterating or indexing gives the handles. Awaiting it waits for every `__init__`.
    """

    _never_cloned = True

    def __init__(
        self, actors: list[Handle], blueprint: Blueprint | None = None, name: str | None = None
    ) -> None:
        self._actors = actors
        self._blueprint = blueprint
        self._name = name
        self._turn = itertools.count()

    def resize(self, size: int) -> None:
        """Grow or shrink, and replace actors that have ended. Those that go finish their calls."""
        from pulsing_kernel.client.actors import stop

        if not hasattr(size, "__index__") or not 1 <= size <= MOST_ACTORS:
            raise ValueError(f"a pool has 1 to {MOST_ACTORS:,} actors, not {size!r}")
        if self._blueprint is None:
            raise TypeError("only the process that made a pool can resize it")
        self._actors, leaving = self._actors[:size], self._actors[size:]
        for index in range(size):
            if index == len(self._actors) or route_of(self._actors[index]).obituary:
                name = self._name and f"{self._name}-{index}"
                self._actors[index : index + 1] = [self._blueprint.spawn(name)]
        stop(Pool(leaving), timeout=3600)

    def _use(self, cls: type) -> None:
        self._blueprint = self._blueprint and self._blueprint.upgraded_to(cls)

    def _living(self) -> list[Handle]:
        """If none is left, calls go to the dead, and so say how they ended."""
        return [a for a in self._actors if route_of(a).obituary is None] or self._actors

    def _least_busy(self) -> Handle:
        actors = self._living()
        first = next(self._turn) % len(actors)
        return min(actors[first:] + actors[:first], key=_load)

    def __getattr__(self, name: str) -> PoolMethod:
        if name.startswith("_"):
            raise AttributeError(name)
        return PoolMethod(self, name, getattr(self._living()[0], name))

    def __dir__(self) -> list[str]:
        return [*dir(self._living()[0]), "resize"]

    def __len__(self) -> int:
        return len(self._actors)

    def __iter__(self) -> Iterator[Handle]:
        return iter(self._actors)

    def __getitem__(self, index: int) -> Handle:
        return self._actors[index]

    def __await__(self) -> Generator[Any, None, Self]:
        for actor in self._actors:
            yield from actor.__await__()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._actors,)

    def __repr__(self) -> str:
        ended = sum(route_of(actor).obituary is not None for actor in self._actors)
        kind = route_of(self._actors[0]).identity["type"]
        return f"<pool of {len(self)} {kind} actors{f', {ended} ended' if ended else ''}>"


def _load(actor: Handle) -> float:
    connection = route_of(actor).connection
    restarting = connection.closed and connection.source is not None
    return len(connection.pending) + restarting / 2


class PoolMethod:
    def __init__(self, pool: Pool, name: str, example: Any) -> None:
        self._pool = pool
        self.__name__ = name
        self.__doc__ = example.__doc__
        self.__wrapped__ = example

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._pool._least_busy(), self.__name__)(*args, **kwargs)

    def tell(self, /, *args: Any, **kwargs: Any) -> None:
        getattr(self._pool._least_busy(), self.__name__).tell(*args, **kwargs)

    def broadcast(self, /, *args: Any, **kwargs: Any) -> Call[list[Any]]:
        """Call every living actor, and gather the results."""
        return gather([getattr(a, self.__name__)(*args, **kwargs) for a in self._pool._living()])

    def map(
        self,
        *iterables: Iterable[Any],
        return_exceptions: bool = False,
        progress: bool | None = None,
    ) -> Iterator[Any]:
        """Call the method for each item, and yield the results in order. Input is read lazily.

        An item's exception is raised in its turn, with a note of its index, and cancels the rest;
        with `return_exceptions` it is yielded instead. A progress bar appears in a notebook or on a
        terminal after half a second, unless `progress` says always or never.
        """
        if self.__wrapped__._streams:
            raise TypeError(
                f"map needs one result for each item, and {self.__name__} is a generator"
            )
        total = min(map(operator.length_hint, iterables), default=0) or None
        calls = self._in_order(zip(*iterables, strict=False))
        return _results(calls, Progress(self.__name__, total, progress), return_exceptions)

    def _in_order(self, items: Iterator[tuple[Any, ...]]) -> Generator[Call[Any]]:
        """Finished calls, in order. Work goes on being handed out behind a slow item."""
        arrivals = Arrivals[Any]()
        ordered: deque[Call[Any]] = deque()
        options = self._pool._blueprint and self._pool._blueprint.options
        depth = (options.concurrency if options else 1) + _DEPTH - 1
        try:
            while True:
                arrivals.finished.clear()
                size = len(self._pool)
                room = min(
                    depth * size - len(arrivals.waiting), depth * _AHEAD * size - len(ordered)
                )
                for args in itertools.islice(items, max(room, 0)):
                    ordered.append(call := self._send(args))
                    arrivals.add(call)
                if not ordered:
                    return
                if ordered[0].finished:
                    yield ordered.popleft()
                else:
                    arrivals.next().result()
        finally:
            for call in reversed(ordered):
                call.cancel()

    def _send(self, args: tuple[Any, ...]) -> Call[Any]:
        try:
            return self(*args)  # type: ignore[no-any-return]
        except Unsendable as error:  # it is this item's failure, and the others' results stand
            failed: Call[Any] = Call()
            failed.finish(error=error)
            return failed

    def __repr__(self) -> str:
        return f"<method {self.__name__}{self.__wrapped__.__signature__} of {self._pool!r}>"


def _results(
    calls: Generator[Call[Any]], progress: Progress, return_exceptions: bool
) -> Iterator[Any]:
    try:
        for index, call in enumerate(calls):
            progress.advance(index + 1)
            if (error := call.exception()) is None:
                yield call.result()
                continue
            error.add_note(f"This was item {index} of the map.")
            if not return_exceptions:
                raise error
            yield error
    finally:
        calls.close()
        progress.close()
