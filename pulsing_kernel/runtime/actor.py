"""An actor's mailbox, and how the calls in it are run and answered."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from inspect import iscoroutinefunction
from time import perf_counter_ns
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol

from pulsing_kernel.protocol.frames import (
    CALL,
    CANCEL,
    CONTROL,
    CREDIT,
    INSPECT,
    ITEM,
    MESSAGE,
    OPENED,
    RESULT,
    STREAM,
    TELL,
)
from pulsing_kernel.protocol.records import Birth
from pulsing_kernel.runtime.job import Caller, Job
from pulsing_kernel.runtime.messages import Messages
from pulsing_kernel.shm.counters import CALLS, ERRORS, ITEMS, QUEUED, RUNNING, bucket
from pulsing_kernel.transport import event_loops, failures, interrupts, lingering, threads
from pulsing_kernel.transport.call import current_job

_LONG_NS = 200_000  # after a call this long, look for cancellations before starting the next
_DEFERRED = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})
_END = object()
_get_ident = threading.get_ident


class Engine(Protocol):
    """Lends an actor its threads."""

    def wake(self) -> None:
        """Have `Actor.work` called soon, by one thread at a time."""

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine in the actor's event loop, in the current context."""

    def begin(self, job: Job) -> None:
        """Prepare the calling thread for running `job`."""

    def refresh(self) -> None:
        """Read the frames that have arrived."""

    def listen(self) -> None:
        """Have frames read as they arrive, since the calling thread is about to block."""


class Actor:
    engine: Engine
    on_exit: Callable[[SystemExit], None]
    operations: Callable[[Job], tuple[Callable[..., Any], Any, Any]]  # for INSPECT and CONTROL

    def __init__(self, birth: Birth, counts: memoryview) -> None:
        self.id = birth["id"]
        self.name = birth["name"]
        self.concurrency = birth["concurrency"]
        self.receives = birth["receives"]
        self.slots = 0  # how many jobs may run now: none before the start and after the end
        self.instance: Any = None
        self.last_error: BaseException | None = None
        self.callers: set[Caller] = set()
        self.queue: deque[Job] = deque()
        self.running: set[Job] = set()
        self.messages = Messages()
        self.counts = counts
        self.idle_loops = event_loops.EventLoops()  # for plain methods that ask for one
        self._pausing = threading.Lock()

    def accept(self, job: Job) -> None:
        """Take a frame from a caller."""
        kind, jobs = job.kind, job.caller.jobs
        if kind >= MESSAGE:
            if kind == MESSAGE and self.receives:
                job.kind = TELL
            elif kind == MESSAGE:
                return self.messages.put(job)
            elif (target := jobs.get(job.ident)) is None:
                return None
            elif kind == CANCEL:
                return self.cancel(target)
            elif kind == CREDIT:
                return self._resume(target, job.cell)
        jobs[job.ident] = job
        self.queue.append(job)
        self.counts[QUEUED] = len(self.queue)
        return self.engine.wake()

    def cancel(self, job: Job) -> None:
        job.interrupt()
        if job.items is not None:
            return self._resume(job, 0)  # its generator is closed where it ran
        try:
            self.queue.remove(job)
        except ValueError:  # it has started
            return None
        job.caller.jobs.pop(job.ident, None)
        self.counts[QUEUED] = len(self.queue)
        return self.engine.wake()

    def disconnect(self, caller: Caller) -> None:
        """A caller is gone. Its calls still run, but its streams have no reader."""
        self.callers.discard(caller)
        for job in list(caller.jobs.values()):
            if job.kind == STREAM:
                self.cancel(job)

    @interrupts.protected
    def work(self) -> None:
        """Start queued jobs while there is room for them."""
        queue, running, counts = self.queue, self.running, self.counts
        while queue and len(running) < self.slots:
            job = queue.popleft()
            if job.kind == CONTROL:
                if running:
                    queue.appendleft(job)
                    return
                self.slots = 1
            running.add(job)
            counts[QUEUED] = len(queue)
            counts[RUNNING] = len(running)
            began = job.began = perf_counter_ns()
            self._run(job, self.concurrency == 1 or job.kind == CONTROL)
            if queue and perf_counter_ns() - began > _LONG_NS:
                self.engine.refresh()

    @interrupts.protected
    def _run(self, job: Job, here: bool, opened: Any = None) -> None:
        """Run a job on this thread, or, unless `here`, leave blocking code to another."""
        current_job.set(job)
        try:
            self.engine.begin(job)
            value = job.items
            if value is None:
                if opened is not None:
                    function, args, kwargs = opened.pop()
                elif job.kind < INSPECT:
                    job.name, args, kwargs = job.caller.open(job)
                    function = getattr(self.instance, job.name)
                else:
                    function, args, kwargs = self.operations(job)
                if not here and not iscoroutinefunction(function):
                    later = partial(self._run, job, True, [(function, args, kwargs)])
                    return threads.workers.submit(later)
                job.thread = _get_ident()
                value = job.enter(function, args, kwargs)
                job.thread = args = kwargs = None
            if type(value) in _DEFERRED or job.kind == STREAM:
                if type(value) is CoroutineType:
                    return self.engine.start(self._run_async(job, value))
                self._open_stream(job, value)
                if type(value) is AsyncGeneratorType:
                    return self.engine.start(self._run_async(job, None))
                if not here:
                    return threads.workers.submit(partial(self._run, job, True))
                if not self._stream(job):
                    return None
                value = None
        except BaseException as error:
            job.thread = args = kwargs = None
            return self._finish(job, None, error)
        return self._finish(job, value, None)

    async def _run_async(self, job: Job, coroutine: Any) -> None:
        import asyncio

        value = None
        try:
            job.task = asyncio.current_task()
            if coroutine is not None:
                if job.cancelled:
                    coroutine.close()
                    raise asyncio.CancelledError
                value = await coroutine
                if type(value) is AsyncGeneratorType:
                    self._open_stream(job, value)
                    value = None
            while job.items is not None:
                if job.cancelled:
                    await job.items.aclose()
                    break
                if job.credit <= 0 and self._pause(job):
                    return
                if (item := await anext(job.items, _END)) is _END:
                    break
                self._emit(job, item)
        except BaseException as error:
            self._finish(job, None, error)
        else:
            self._finish(job, value, None)

    def _open_stream(self, job: Job, value: Any) -> None:
        if job.items is None:
            job.items = value if type(value) is AsyncGeneratorType else iter(value)
            if job.kind == CALL:
                job.kind = STREAM
                job.caller.reply(job, OPENED, None)

    def _stream(self, job: Job) -> bool:
        """Send items while the reader has room. False if the stream is paused, not over."""
        args = job.items, _END
        while not job.cancelled:
            if job.credit <= 0 and self._pause(job):
                return False
            job.thread = _get_ident()
            item = job.enter(next, args, {})
            job.thread = None
            if item is _END:
                return True
            self._emit(job, item)
        getattr(job.items, "close", int)()
        return True

    def _emit(self, job: Job, item: object) -> None:
        if job.kind == STREAM:
            cost = job.caller.reply(job, ITEM, item)
            job.credit -= cost
            self.counts[ITEMS] += 1

    def _pause(self, job: Job) -> bool:
        """Give up the slot until the reader catches up, so that it can make other calls."""
        self.engine.refresh()
        with self._pausing:
            if job.credit > 0 or job.cancelled:
                return False
            job.paused, job.task = True, None
            self.running.discard(job)
        self.counts[RUNNING] = len(self.running)
        self.engine.wake()
        return True

    def _resume(self, job: Job, credit: int) -> None:
        with self._pausing:
            job.credit += credit
            if not job.paused:
                return
            job.paused = False
        self.queue.append(job)
        self.engine.wake()

    @interrupts.protected
    def _finish(self, job: Job, value: object, error: BaseException | None) -> None:
        caller, counts, kind = job.caller, self.counts, job.kind
        caller.jobs.pop(job.ident, None)
        if job.attached:  # before the reply, so that the next call finds its buffers free
            lingering.keep(job.attached)
            job.attached = ()
        job.payload = job.task = job.items = None
        if kind < INSPECT:
            counts[CALLS] += 1
            counts[bucket(perf_counter_ns() - job.began)] += 1
        elif kind == CONTROL and self.slots:
            self.slots = self.concurrency
        counts[RUNNING] = len(self.running) - 1
        if error is None and not job.cancelled:
            try:
                caller.reply(job, RESULT, None if kind == TELL else value)
            except Exception as unsendable:
                error = unsendable
        if error is not None and not job.cancelled:
            self._fail(job, failures.hide_own_frames(error))
        self.running.discard(job)
        if self.queue:
            self.engine.wake()

    def _fail(self, job: Job, error: BaseException) -> None:
        if isinstance(error, SystemExit) and job.kind < INSPECT:
            return self.on_exit(error)
        if job.kind < INSPECT:
            self.counts[ERRORS] += 1
            # Its frames hold their variables, which is the last thing wanted when memory ran out.
            self.last_error = None if "Memory" in type(error).__name__ else error
        if job.kind != TELL:
            return job.caller.fail(job, error)
        print(
            f"{self.name}.{job.name} failed:",
            failures.describe(error),
            sep="\n",
            end="",
            file=sys.stderr,
        )
        job.caller.reply(job, RESULT, None)
        return None


def _idle_loop() -> Any:
    """An actor has one, whichever thread it runs on. Calls that overlap each need their own."""
    if not isinstance(job := current_job.get(), Job):
        return None
    return job.actor.idle_loops.get(None if job.actor.concurrency == 1 else _get_ident())


event_loops.provide(_idle_loop)
