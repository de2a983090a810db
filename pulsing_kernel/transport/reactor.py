"""The one background thread of a process: it reads the sockets that nobody else is reading.

A thread that expects an answer *claims* the socket and reads it itself, which saves two thread
switches. A claim lapses within `TICK`, so nothing stays unread for longer. At rest, nothing runs.
"""

import heapq
import itertools
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from pulsing_kernel.transport import interrupts

TICK = 0.01
SPIN = 200e-6  # how long a waiter polls before it sleeps
_ARMED = select.EPOLLIN | select.EPOLLONESHOT


class Awaited(Protocol):
    @property
    def finished(self) -> bool: ...


class Inlet(Protocol):
    """Where answers arrive. `Source` says what these mean."""

    claimed: bool
    wanted: set[object]

    def claim(self) -> None: ...

    def release(self) -> None: ...

    def attend(self, awaited: Awaited, patience: float) -> None: ...


class Source:
    """Something to read, by whichever thread holds `reading`."""

    def __init__(self, fd: int, read: Callable[[], object], spins: int = 1) -> None:
        self.fd = fd
        self._spins = spins
        self.read = read  # must not block
        self.reading = threading.Lock()
        self.claimed = False
        self.closed = False
        self.wanted: set[object] = set()  # those who count on the reactor to read for them
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)
        self._spins_to_skip = 0
        self._penalty = 0
        self._reactor = current()
        self._reactor.add(self)

    def claim(self) -> None:
        """Keep the reactor away for now."""
        if not self.wanted:
            self._reactor.claim(self)

    def release(self) -> None:
        """Have the reactor read from now on."""
        self._reactor.watch(self)

    def close(self) -> None:
        """Stop reading. Call it before the descriptor is closed."""
        self._reactor.remove(self)

    @interrupts.protected
    def attend(self, awaited: Awaited, patience: float) -> None:
        """Read on this thread until `awaited` has finished, giving up after `patience` seconds.

        Returns at once if another thread is reading. With no patience, it polls but never sleeps.
        """
        if not self.reading.acquire(False):
            return
        try:
            if not self.claimed:
                self.claim()
            poll, clock = self._poller.poll, time.perf_counter
            start = clock()
            if self._spins_to_skip:
                self._spins_to_skip -= 1
            else:
                while not awaited.finished and not self.closed:
                    if poll(0):
                        self.read()
                    elif clock() - start < SPIN * self._spins:
                        os.sched_yield()
                    else:  # the answer is slow or cores are scarce: poll less and less often
                        self._spins_to_skip = self._penalty
                        self._penalty = min(2 * self._penalty + 1, 63)
                        break
                else:
                    self._penalty = 0
                    return
            while not awaited.finished and not self.closed and not interrupts.deferred():
                left = patience - (clock() - start)
                if poll(max(left * 1000, 0)):
                    self.read()
                if left <= 0:
                    break
        finally:
            self.reading.release()
            if self.wanted:
                self.release()

    @interrupts.protected
    def catch_up(self) -> None:
        """Read all that has arrived, after any thread that is reading now."""
        with self.reading:
            while not self.closed and self._poller.poll(0):
                self.read()


class Reactor:
    def __init__(self) -> None:
        self._readable = select.epoll()
        self._writable = select.epoll()
        self._doorbell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._readable.register(self._doorbell, select.EPOLLIN)
        self._readable.register(self._writable.fileno(), select.EPOLLIN)
        self._lock = threading.RLock()
        self._sources: dict[int, Source] = {}
        self._writers: dict[int, Callable[[], object]] = {}
        self._claimed: set[Source] = set()
        self._ticking = False
        self._jobs: deque[Callable[[], object]] = deque()
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        threading.Thread(target=self._run, name="pulsing-reactor", daemon=True).start()

    def soon(self, job: Callable[[], object]) -> None:
        """Run `job`, which must not block, on the reactor's thread. Safe in a finalizer."""
        self._jobs.append(job)
        os.eventfd_write(self._doorbell, 1)

    def later(self, delay: float, job: Callable[[], object]) -> None:
        timer = time.monotonic() + delay, next(self._order), job
        self.soon(lambda: heapq.heappush(self._timers, timer))

    def when_writable(self, fd: int, job: Callable[[], object]) -> None:
        """Run `job` once, when `fd` takes bytes again."""
        self._writers[fd] = job
        try:
            self._writable.modify(fd, select.EPOLLOUT | select.EPOLLONESHOT)
        except FileNotFoundError:
            self._writable.register(fd, select.EPOLLOUT | select.EPOLLONESHOT)

    def add(self, source: Source) -> None:
        """The source starts unread, so that its owner can finish setting up before `release`."""
        with self._lock:
            self._sources[source.fd] = source
            self._readable.register(source.fd, select.EPOLLONESHOT)

    def remove(self, source: Source) -> None:
        with self._lock:
            if not source.closed:
                source.closed = True
                del self._sources[source.fd]
                self._writers.pop(source.fd, None)
                self._readable.unregister(source.fd)

    @interrupts.protected
    def watch(self, source: Source) -> None:
        with self._lock:
            source.claimed = False
            self._claimed.discard(source)
            if not source.closed:
                self._readable.modify(source.fd, _ARMED)

    @interrupts.protected
    def claim(self, source: Source) -> None:
        with self._lock:
            if source.closed:
                return
            source.claimed = True
            self._claimed.add(source)
            self._readable.modify(source.fd, select.EPOLLONESHOT)
            if not self._ticking:
                self._ticking = True
                self.later(TICK, self._tick)

    def _tick(self) -> None:
        with self._lock:
            for source in [s for s in self._claimed if not s.reading.locked()]:
                self.watch(source)
            self._ticking = bool(self._claimed)
            if self._ticking:
                self.later(TICK, self._tick)

    def _run(self) -> None:
        while True:
            wait = max(self._timers[0][0] - time.monotonic(), 0) if self._timers else -1
            for fd, _ in self._readable.poll(wait, 64):
                _report_failure(self._handle, fd)
            while self._jobs:
                _report_failure(self._jobs.popleft())
            while self._timers and self._timers[0][0] <= time.monotonic():
                _report_failure(heapq.heappop(self._timers)[2])

    def _handle(self, fd: int) -> None:
        if fd == self._doorbell:
            os.eventfd_read(fd)
        elif fd == self._writable.fileno():
            for ready, _ in self._writable.poll(0, 64):
                if writer := self._writers.pop(ready, None):
                    self._jobs.append(writer)
        elif source := self._sources.get(fd):
            if not source.reading.acquire(False):
                self.claim(source)  # for the thread that is reading it
                if source.wanted and not source.reading.locked():  # it left before the claim
                    self.watch(source)
                return
            try:
                if not source.closed:
                    source.read()
            finally:
                source.reading.release()
                if not source.claimed or source.wanted:
                    self.watch(source)


def _report_failure(job: Callable[..., object], *args: object) -> None:
    try:
        job(*args)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)


_starting = threading.Lock()
_current: Reactor | None = None


def current() -> Reactor:
    """This process's reactor, started on first use."""
    global _current
    if _current is None:
        with _starting:
            _current = _current or Reactor()
    return _current


def _after_fork() -> None:
    global _current, _starting
    _current, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
