"""Runs an actor on one thread, which reads the callers' sockets itself between calls."""

import queue
import signal
import threading
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import TYPE_CHECKING, Any

from pulsing_kernel.runtime.actor import Actor
from pulsing_kernel.runtime.callers import Inbound
from pulsing_kernel.runtime.job import Job
from pulsing_kernel.shm import counters
from pulsing_kernel.transport import attachment, interrupts, reactor
from pulsing_kernel.transport.call import PATIENCE

if TYPE_CHECKING:
    import asyncio

_get_ident = threading.get_ident


class OwnThread:
    def __init__(self, actor: Actor, inbound: Inbound) -> None:
        self.finished = False  # the wait for work is over
        self._actor = actor
        self._inbound = inbound
        self._source = inbound.source
        self._thread: int | None = None
        self._asleep = False
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        self._reads = self._stepping = False
        self._ended: Callable[[], bool] = bool

    @interrupts.protected
    def serve(self, ended: Callable[[], bool], is_async: bool, reads: bool) -> None:
        """Work until `ended`. An actor gets an event loop only if it turns out to need one.

        Unless it `reads`, other threads bring the calls, and it waits only for them.
        """
        self._thread, self._reads = _get_ident(), reads
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._on_sigint)
        self._ended = ended
        work, attend = self._actor.work, self._source.attend
        while self._loop is None and not is_async:
            self.finished = False
            work()
            if not self._actor.slots and ended():
                return
            if reads and not self.finished:
                attend(self, PATIENCE)
                if not self.finished:
                    self._source.release()
            if not self.finished:
                self._asleep = True
                if not self.finished:
                    self._bell.get()
                self._asleep = False
        self._serve_in_loop()

    def wake(self) -> None:
        self.finished = True
        if self._loop is not None and self._loop.is_running():
            if not self._stepping:
                self._stepping = True
                self._soon(self._step)
        elif self._asleep:
            self._bell.put(None)
        elif self._reads and self._thread != _get_ident():
            self._inbound.ring()

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        loop = self._get_loop()
        if _get_ident() == self._thread:
            loop.create_task(coroutine)
        else:
            loop.call_soon_threadsafe(loop.create_task, coroutine)
        self.wake()

    def begin(self, job: Job) -> None:
        if job.cell != attachment.cell:
            attachment.cell = counters.own.process[counters.CELL] = job.cell

    def refresh(self) -> None:
        if _get_ident() == self._thread:
            self._source.catch_up()

    def listen(self) -> None:
        self._source.release()

    def _get_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            import asyncio

            with self._starting:
                self._loop = self._loop or asyncio.new_event_loop()
        return self._loop

    def _soon(self, callback: Callable[[], object]) -> None:
        loop = self._get_loop()
        (loop.call_soon if _get_ident() == self._thread else loop.call_soon_threadsafe)(callback)

    def _serve_in_loop(self) -> None:
        import asyncio

        with asyncio.Runner(loop_factory=self._get_loop) as runner:  # cancels leftover tasks
            asyncio.set_event_loop(loop := runner.get_loop())
            self._stepping = True
            loop.call_soon(self._step)
            loop.run_forever()

    def _step(self) -> None:
        self.finished = False
        self._actor.work()
        if self._ended():
            return self._get_loop().stop()
        if self._reads and not self.finished and not self._actor.running:
            self._source.attend(self, 0)
            if self.finished:
                self._actor.work()
        self._stepping = False
        if self.finished:
            return self.wake()
        return self._source.release()

    def _on_sigint(self, signum: int, frame: FrameType | None) -> None:
        for job in list(self._actor.running):
            if job.thread == self._thread and job.cancelled and not job.interrupted:
                if interrupts.may_raise(frame):
                    job.interrupted = True
                    raise KeyboardInterrupt
                reactor.current().later(0.001, job.interrupt)
