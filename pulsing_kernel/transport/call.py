"""An answer that is on its way."""

import threading
import time
from _thread import RLock
from collections.abc import Callable, Generator
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol

from pulsing_kernel.transport import interrupts, threads
from pulsing_kernel.transport.reactor import Inlet

if TYPE_CHECKING:
    import asyncio


PATIENCE = 0.02  # how long a waiter reads the socket itself before it leaves that to the reactor
SLICE = 0.05  # a wait that lasts this long is checked for deadlock
_LOOP_TURN = 0.001  # an event loop gets a turn this often, however fast the answers come
_EMPTY_TURN = 100e-6  # a turn with nothing to do is over sooner
_next_turn = 0.0


class Blocker(Protocol):
    """The actor call, if any, on whose behalf this thread or task is waiting."""

    cell: int

    def blocked_on(self, call: Call[Any]) -> Callable[[], object]:
        """Report a long wait, and return what to call when it is over."""


current_job: ContextVar[Blocker | None] = ContextVar("current_job", default=None)


class Raised:
    """What a call's `open` returns to fail it without adding frames to the traceback."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Call[T]:
    """The future result of a call that has been sent. Any thread or event loop may wait for it."""

    __slots__ = (
        *("__weakref__", "finished", "failed", "label", "source", "_value", "_error", "_frames"),
        *("_open", "_opening", "_cancelled", "_watchers"),
    )
    _value: Any
    _frames: TracebackType | None  # of `_error`, before any waiter raised it
    _opening: RLock | None

    def __init__(self, label: str = "call", source: Inlet | None = None) -> None:
        self.label = label
        self.source = source  # where the answer will arrive
        self.finished = self._cancelled = False
        self.failed = False  # known to have failed, without opening it
        self._error: BaseException | None = None
        self._open: Callable[[Any], Any] | None = None  # turns `_value` into the result, once
        self._watchers: list[Callable[[], object]] | None = None

    def result(self, timeout: float | None = None) -> T:
        """Block for the result, or raise the call's exception.

        A timeout raises TimeoutError and leaves the call running. An interrupt cancels it.
        """
        if (error := self.exception(timeout)) is not None:
            __tracebackhide__ = True
            raise error.with_traceback(self._frames)
        return self._value  # type: ignore[no-any-return]

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Block like `result`, and return the call's exception or None."""
        if not self.finished:
            try:
                self.attend(PATIENCE if timeout is None or timeout > PATIENCE else timeout)
                if not self.finished:
                    self._sleep(timeout)
            except KeyboardInterrupt:
                self.cancel()
                raise
        if self._open is not None:
            self._unpack()
        return self._error

    def done(self) -> bool:
        if not self.finished:
            self.attend(0)
        return self.finished

    def cancelled(self) -> bool:
        return self._cancelled

    @interrupts.protected
    def cancel(self) -> bool:
        """Free the waiters now. A queued call is dropped, and a running one is interrupted.

        Returns False if the call had already finished.
        """
        from concurrent.futures import CancelledError

        if self.finished:
            return self._cancelled
        self.abort(CancelledError(f"{self.label} was cancelled"), cancelled=True)
        return self._cancelled

    def add_done_callback(self, callback: Callable[[Call[T]], object]) -> None:
        """Have `callback(call)` run on a background thread, or now if the call has finished."""
        if self.finished:
            callback(self)
        else:
            self.watch(lambda: threads.callbacks.submit(lambda: callback(self)))

    def __await__(self) -> Generator[Any, None, T]:
        global _next_turn
        import asyncio

        try:
            if (began := time.monotonic()) > _next_turn:
                yield
                now = time.monotonic()  # if other tasks ran, the next call lets them in again
                _next_turn = now + _LOOP_TURN * (now - began < _EMPTY_TURN)
            if not self.finished:
                self.attend(0)
            if not self.finished:
                yield from self._suspend(asyncio.get_running_loop())
        except asyncio.CancelledError, KeyboardInterrupt:
            self.cancel()
            raise
        if self._cancelled:
            raise asyncio.CancelledError(f"{self.label} was cancelled")
        __tracebackhide__ = True
        return self.result()

    def __repr__(self) -> str:
        if not self.finished:
            return f"<Call {self.label}: pending; use .result() or await>"
        state = "cancelled" if self._cancelled else "failed" if self.exception() else "done"
        return f"<Call {self.label}: {state}>"

    # What follows is for those who implement or combine calls.

    def attend(self, patience: float) -> None:
        """Read the answer on this thread, if it comes within `patience`."""
        if self.source is not None:
            self.source.attend(self, patience)

    def waits_for(self) -> list[str]:
        """The ids of the actors that have yet to answer."""
        return []

    def withdraw(self) -> None:
        """Tell the other side that the answer is no longer wanted."""

    def finish(
        self,
        value: Any = None,
        error: BaseException | None = None,
        open: Callable[[Any], Any] | None = None,
        failed: bool = False,
        cancelled: bool = False,
    ) -> bool:
        """Settle the call, unless it is settled already."""
        opening = None if open is None else RLock()
        # No thread switch can fall between these lines: none of them calls or loops.
        if self.finished:
            return False
        self._value, self._opening, self._open = value, opening, open
        if error is not None:
            self._error, self._frames = error, error.__traceback__
        if failed or error is not None:
            self.failed, self._cancelled = True, cancelled
        self.finished = True
        if self._watchers is not None:
            self._notify()
        return True

    def abort(self, error: BaseException, cancelled: bool = False) -> None:
        if self.finish(error=error, cancelled=cancelled):
            self.withdraw()

    @interrupts.protected
    def watch(self, watcher: Callable[[], object], urgent: bool = True) -> None:
        """Run `watcher`, which must not block, on the thread that settles the call."""
        if self._watchers is None:
            self._watchers = []
        self._watchers.append(watcher)
        if urgent:
            self.hurry()
        if self.finished:
            self._notify()

    def hurry(self) -> None:
        """Have the reactor read the answer as soon as it comes."""
        if (source := self.source) is not None and not self.finished:
            source.wanted.add(self)
            source.release()

    def _notify(self) -> None:
        if self.source is not None:
            self.source.wanted.discard(self)
        while self._watchers:
            try:
                watcher = self._watchers.pop(0)
            except IndexError:  # another thread took the last one
                return
            watcher()

    def _unpack(self) -> None:
        if self._opening is None:
            return
        with self._opening:
            if self._open is not None:
                try:
                    value = self._open(self._value)
                except BaseException as error:
                    if error.__class__ is KeyboardInterrupt:
                        raise
                    value = Raised(error)
                if type(value) is Raised:
                    self._error, self._frames = value.error, value.error.__traceback__
                self._value, self._open = value, None

    def _sleep(self, timeout: float | None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout - PATIENCE)
        bell = threading.Lock()
        bell.acquire()
        self.watch(bell.release)
        job, unblock = current_job.get(), None
        try:
            # In slices: an interrupt that another thread sends lands only between them.
            while not bell.acquire(timeout=max(min(deadline - time.monotonic(), SLICE), 0)):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"{self.label} did not finish within {timeout} s")
                if job is not None and unblock is None:
                    unblock = job.blocked_on(self)
        finally:
            if unblock is not None:
                unblock()
            if not self.finished and self._watchers:
                try:
                    self._watchers.remove(bell.release)
                except ValueError:  # it finished just now
                    pass

    def _suspend(self, loop: asyncio.AbstractEventLoop) -> Generator[Any]:
        future = loop.create_future()

        def resume() -> None:
            if not future.done():
                future.set_result(None)

        def wake() -> None:
            try:
                loop.call_soon_threadsafe(resume)
            except RuntimeError:  # the loop has closed
                return

        self.watch(wake)
        if (job := current_job.get()) is None:
            yield from future
            return
        unblock: list[Callable[[], object]] = []
        timer = loop.call_later(SLICE, lambda: unblock.append(job.blocked_on(self)))
        try:
            yield from future
        finally:
            timer.cancel()
            for callback in unblock:
                callback()
