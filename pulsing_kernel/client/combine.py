"""Waiting for many calls."""

import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from typing import Any

from pulsing_kernel.transport.call import Call, Raised


class Dependent[T](Call[T]):
    """A call that depends on others, and cancels them when it is cancelled."""

    def __init__(self, calls: Iterable[Call[Any]], label: str) -> None:
        super().__init__(label)
        self._calls = calls

    def hurry(self) -> None:
        for call in list(self._calls):
            call.hurry()

    def waits_for(self) -> list[str]:
        return list({actor for call in list(self._calls) for actor in call.waits_for()})

    def withdraw(self) -> None:
        # Newest first, so that a queued call cannot start when the one before it is interrupted.
        for call in reversed(list(self._calls)):
            call.cancel()


class _Gathered(Dependent[list[Any]]):
    def __init__(self, calls: list[Call[Any]], return_exceptions: bool) -> None:
        self._waiting = deque(calls)
        super().__init__(self._waiting, f"gather of {len(calls):,}")
        self._all = calls
        self._lenient = return_exceptions
        self._left = len(calls) + 1
        for call in calls:
            if call.finished and not call.failed:
                self._left -= 1
            else:
                call.watch(partial(self._count, call), urgent=False)
        self._count(None)

    def attend(self, patience: float) -> None:
        waiting, deadline = self._waiting, time.monotonic() + patience
        while waiting and not self.finished:
            if not (call := waiting[0]).finished:
                call.attend(max(deadline - time.monotonic(), 0))
                if not call.finished:
                    return
                deadline = time.monotonic() + patience
            while waiting and waiting[0].finished:
                waiting.popleft()

    def _count(self, call: Call[Any] | None) -> None:
        if call is not None and call.failed and not self._lenient:
            self.finish([call], open=self._results)
        self._left -= 1
        if not self._left:
            self.finish(self._all, open=self._results)

    def _results(self, calls: list[Call[Any]]) -> Any:
        results = []
        for call in calls:
            if (error := call.exception()) is not None and not self._lenient:
                return Raised(error)
            results.append(call.result() if error is None else error)
        return results


def gather(calls: Iterable[Call[Any]], *, return_exceptions: bool = False) -> Call[list[Any]]:
    """One call for the results of all, in order. Cancelling or interrupting it cancels them all.

    The first failure is raised as soon as it happens, and the other calls go on. With
    `return_exceptions`, exceptions take the place of results.
    """
    return _Gathered(_listed(calls, "gather"), return_exceptions)


class Arrivals[T]:
    """Calls in the order that they finish."""

    def __init__(self) -> None:
        self.waiting: dict[Call[T], None] = {}  # in the order that they were sent
        self.finished: deque[Call[T]] = deque()
        self._signal: Call[None] | None = None

    def add(self, call: Call[T]) -> None:
        self.waiting[call] = None
        call.watch(lambda: self._arrive(call))

    def next(self) -> Call[None]:
        """Finishes once `finished` is not empty."""
        signal = self._signal = Dependent[None](self.waiting, "the next call")
        signal.hurry = lambda: None  # type: ignore[method-assign]
        if self.finished:
            signal.finish()
        return signal

    def _arrive(self, call: Call[T]) -> None:
        self.finished.append(call)
        del self.waiting[call]
        if self._signal is not None:
            self._signal.finish()


class AsCompleted[T]:
    def __init__(self, calls: list[Call[T]], timeout: float | None) -> None:
        self._arrivals = Arrivals[T]()
        self._left = len(calls)
        self._deadline = None if timeout is None else time.monotonic() + timeout
        for call in calls:
            self._arrivals.add(call)

    def __iter__(self) -> Iterator[Call[T]]:
        return self

    def __next__(self) -> Call[T]:
        if not self._left:
            raise StopIteration
        while not self._arrivals.finished:
            self._arrivals.next().result(self._time_left())
        self._left -= 1
        return self._arrivals.finished.popleft()

    async def __aiter__(self) -> AsyncIterator[Call[T]]:
        import asyncio

        while self._left:
            if not self._arrivals.finished:
                signal = self._arrivals.next()
                if self._deadline is not None:  # running out of time leaves the calls running
                    signal.withdraw = lambda: None  # type: ignore[method-assign]
                await asyncio.wait_for(signal, self._time_left())
            else:
                yield next(self)

    def __repr__(self) -> str:
        return f"<as_completed: {self._left} calls to come>"

    def _time_left(self) -> float | None:
        return self._deadline and max(self._deadline - time.monotonic(), 0)


def as_completed[T](calls: Iterable[Call[T]], timeout: float | None = None) -> AsCompleted[T]:
    """The calls as they finish, for `for` or `async for`. `timeout` is for all of them."""
    return AsCompleted(_listed(calls, "as_completed"), timeout)


def _listed(calls: Iterable[Any], function: str) -> list[Call[Any]]:
    if isinstance(calls, Call):
        raise TypeError(f"pk.{function} takes a list of calls: pk.{function}([a.f(), b.f()])")
    listed = list(calls)
    for call in listed:
        if not isinstance(call, Call):
            raise TypeError(f"pk.{function} takes calls such as actor.method(), not {call!r}")
    return listed
