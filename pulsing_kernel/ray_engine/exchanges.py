"""The Ray calls in flight to one actor, whose returns are taken in order."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray

from pulsing_kernel.ray_engine.tunnel import MOST_EXCHANGES
from pulsing_kernel.transport import interrupts, reactor
from pulsing_kernel.transport.reactor import Awaited


class _Exchange:
    def __init__(self, reference: Any) -> None:
        self.reference = reference
        self.future: Future[Any] | None = None  # once Ray's own thread is to take it


class Exchanges:
    """As with a socket, a waiting thread gets its own answer, which saves a thread switch.

    Ray's own thread takes the returns that nobody waits for. `take` gets each batch, or the error.
    """

    def __init__(self, take: Callable[[Any], object]) -> None:
        self.claimed = False
        self.wanted: set[object] = set()
        self.open: deque[_Exchange] = deque()
        self._take = take
        self._taking = threading.RLock()
        self._attended = False

    def add(self, reference: Any) -> None:
        self.open.append(_Exchange(reference))
        if not self.claimed or len(self.open) == MOST_EXCHANGES:  # more frames would have to wait
            self._watch()

    def claim(self) -> None:
        """Sending claims nothing: only a thread that has waited is likely to wait again."""

    def release(self) -> None:
        self.claimed = False
        self._watch()

    @interrupts.protected
    def attend(self, awaited: Awaited, patience: float) -> None:
        if not patience or self.wanted:
            return self.release()
        self._attended = True
        if not self.claimed:
            self.claimed = True
            reactor.current().later(reactor.TICK, self._tick)
        deadline = time.monotonic() + patience
        while not awaited.finished and ray.is_initialized() and not interrupts.deferred():
            try:
                oldest = self.open[0]
                batch = ray.get(oldest.reference, timeout=max(deadline - time.monotonic(), 0))
            except Exception:  # nothing came in time, or Ray's thread will report the error
                return self.release()
            with self._taking:
                if self.open and self.open[0] is oldest:
                    self.open.popleft()
                    self._take(batch)
                self._take_finished()
        return None

    def _tick(self) -> None:
        if self._attended and self.claimed:
            self._attended = False
            reactor.current().later(reactor.TICK, self._tick)
        else:
            self.release()

    @interrupts.protected
    def _watch(self) -> None:
        for exchange in list(self.open):
            if exchange.future is None and ray.is_initialized():
                exchange.future = exchange.reference.future()
                exchange.future.add_done_callback(self._take_finished)

    def _take_finished(self, _: object = None) -> None:
        with self._taking:
            while self.open and (future := self.open[0].future) and future.done():
                self.open.popleft()
                self._take(future.exception() or future.result())
