"""The items of a generator method, as they come."""

import time
from collections import deque
from collections.abc import Generator
from typing import Any, Self

from pulsing_kernel.client.connection import ActorCall, Opener, Waiter
from pulsing_kernel.protocol.frames import CREDIT, STREAM_WINDOW
from pulsing_kernel.transport import reactor


class Flow(ActorCall):
    """The call behind a stream. It finishes when the generator has."""

    def __init__(self, label: str = "stream", source: reactor.Inlet | None = None) -> None:
        super().__init__(label, source)
        self.items: deque[tuple[Any, Opener, int]] = deque()
        self.waiters: list[Waiter] = []
        self._taken = 0
        self.watch(self._wake, urgent=False)

    def on_item(self, value: Any, open: Opener, cost: int) -> None:
        self.items.append((value, open, cost))
        if self.waiters:
            self._wake()

    def arrival(self) -> Waiter:
        """Finishes when there is an item, or when there will be no more."""
        waiter = Waiter(self.connection, self.label)
        self.waiters.append(waiter)
        if self.items or self.finished:
            self._wake()
        return waiter

    def take(self) -> Any:
        value, open, cost = self.items.popleft()
        self._taken += cost
        if self._taken >= STREAM_WINDOW // 4 and not self.finished:
            taken, self._taken = self._taken, 0
            self.connection.signal(CREDIT, self.ident, taken)
        return open(value) if open else value

    def _wake(self) -> None:
        while self.waiters:
            self.waiters.pop().finish()


class Stream[T]:
    """An iterator for `for` or `async for`, for one reader at a time.

    The generator runs at most 256 items ahead of its reader. While it waits, the actor takes other
    calls. Closing or dropping the stream, or interrupting a wait for it, closes the generator.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return self._next(None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        flow = self._flow
        try:
            while not flow.items and not flow.finished:
                await flow.arrival()
        except BaseException:
            self.close()
            raise
        try:
            return next(self)
        except StopIteration:
            raise StopAsyncIteration from None

    def result(self, timeout: float | None = None) -> list[T]:
        """Block for all the remaining items."""
        deadline = None if timeout is None else time.monotonic() + timeout
        items: list[T] = []
        try:
            while True:
                items.append(self._next(deadline))
        except StopIteration:
            return items
        except TimeoutError:
            self._flow.items.extendleft((item, None, 0) for item in reversed(items))
            raise

    def __await__(self) -> Generator[Any, None, list[T]]:
        async def collect() -> list[T]:
            return [item async for item in self]

        return collect().__await__()

    def done(self) -> bool:
        """Whether the generator has ended. Items may remain to be read."""
        return self._flow.done()

    def close(self) -> None:
        self._flow.cancel()
        self._flow.items.clear()

    cancel = close

    def __del__(self) -> None:
        if not self._flow.finished and reactor is not None:
            reactor.current().soon(self._flow.cancel)

    def __repr__(self) -> str:
        state = "ended" if self._flow.finished else "open"
        return f"<Stream {self._flow.label}: {state}, {len(self._flow.items)} items waiting>"

    def _next(self, deadline: float | None) -> T:
        flow = self._flow
        while not flow.items:
            if flow.finished and not flow.items:
                if not flow.cancelled():
                    __tracebackhide__ = True
                    flow.result()
                raise StopIteration
            try:
                flow.arrival().result(deadline and max(deadline - time.monotonic(), 0))
            except TimeoutError:
                raise
            except BaseException:
                self.close()
                raise
        return flow.take()  # type: ignore[no-any-return]
