"""A long-lived sandboxed worker: its queue, its time limit and its restarts."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.sandbox.spec import Spec, Verdict
from pulsing_kernel.transport import interrupts
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.worker_protocol import frames, messages
from pulsing_kernel.worker_protocol.connection import Connection
from pulsing_kernel.worker_protocol.job import Job, WorkerDied
from pulsing_kernel.worker_protocol.payload import Payload, pack
from pulsing_kernel.worker_protocol.process import Place, lock

__all__ = ["Job", "Worker", "WorkerDied"]

CANCEL_SECONDS = 1.0  # for a cancelled call to end, before its worker is killed
_LOG_CHARACTERS = 16_000
_STOPPED = "was stopped"
_LONGEST_TIMER = 86_400.0


class Worker:
    """It has one request at a time; the rest wait here, so that a crash fails only that one.

    After an end, the next request starts a new process, unless there have been more than
    `max_restarts` failures in a row. Callbacks run under `process.lock`, and must not block.
    """

    start_seconds = 1.0  # added to the time limit of a start, which includes making the sandbox

    def __init__(
        self,
        place: Place,
        spec: Spec,
        hello: messages.Hello,
        *,
        max_restarts: int = 0,
        queue: int = 1024,
        on_end: Callable[[WorkerDied], object] | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> None:
        self.spec = spec
        self.state = "idle"
        self.generation = 0
        self.ready: Call[messages.Ready] = Call()
        self.unnoticed: WorkerDied | None = None  # an end that failed no call
        self._place = place
        self._hello = hello
        self._max_restarts = max_restarts
        self._most_queued = queue
        self._on_end = on_end
        self._on_log = on_log
        self._ids = itertools.count(1)
        self._queue: deque[Job] = deque()
        self._sent: Job | None = None
        self._connection: Connection | None = None
        self._failures = 0
        self._obituary = WorkerDied("was closed")
        self._gone: Call[None] = Call()
        self._log = ""
        self._deadline: tuple[float, float] | None = None  # when, and after how many seconds
        self._alarm = float("inf")  # of the earliest timer
        self._start()

    @property
    def pid(self) -> int | None:
        return self._connection.sandbox.pid if self._connection else None

    @property
    def pending(self) -> int:
        return len(self._queue) + (self._sent is not None)

    def logs(self) -> str:
        """The end of what the latest process printed."""
        return self._log

    def call(
        self,
        operation: str,
        body: object = None,
        timeout: float | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> Call[Any]:
        """Given a Payload, the result is a Payload too. The timeout counts from the send."""
        job = Job(operation, timeout, on_output)
        self.submit(job, operation, body)
        return job

    def health(self, timeout: float | None = None) -> Call[Any]:
        job = Job("health", timeout)
        job.id = next(self._ids)
        job.frame = frames.encode(messages.Health(job.id))
        self._admit(job)
        return job

    def submit(self, job: Job, operation: str, body: Any) -> None:
        job.id = next(self._ids)
        message = messages.Call(job.id, operation, body)
        try:
            if type(body) is Payload:
                job.raw, (message.body, message.arrays, job.fds) = True, body
            try:
                job.frame = frames.encode(message)
            except TypeError:
                message.body, message.arrays, job.fds = pack(body)
                job.frame = frames.encode(message)
        except ServiceError as refusal:
            return job.on_error(refusal)
        return self._admit(job)

    @interrupts.protected
    def withdraw(self, job: Job) -> None:
        with lock:
            if job is self._sent and (connection := self._connection):
                connection.tell(messages.Cancel(job.id))
                self._place.later(CANCEL_SECONDS, lambda: self._insist(job, connection))
            elif job in self._queue:
                self._queue.remove(job)

    @interrupts.protected
    def start(self) -> Call[messages.Ready]:
        """Have a process running, even if the restarts have been used up."""
        with lock:
            if self.state in ("idle", "failed"):
                self._failures = 0
                self._start()
            return self.ready

    @interrupts.protected
    def stop(self) -> Call[None]:
        """End the process and the request in hand. The next request starts a new one."""
        with lock:
            if self._connection is not None:
                self._connection.kill(_STOPPED)
            return self._gone

    @interrupts.protected
    def close(self, grace: float = 1.0) -> Call[None]:
        """Fail what is outstanding. The call is done once the whole process tree is gone."""
        with lock:
            if self.state != "closed":
                self.state, self._obituary = "closed", WorkerDied("was closed")
                self._fail_queued(self._obituary)
                if (connection := self._connection) is None:
                    return self._gone
                if self._sent is not None:
                    connection.tell(messages.Cancel(self._sent.id))
                    self._sent.on_error(self._obituary)
                connection.tell(messages.Shutdown())
                self._place.later(grace * connection.ready, lambda: connection.kill("was closed"))
            return self._gone

    def __repr__(self) -> str:
        return f"<Worker {self._hello.service}: {self.state}, pid {self.pid}>"

    # What the connection reports.

    def on_ready(self, ready: messages.Ready) -> None:
        if self.state == "starting":
            self.state, self._deadline = "ready", None
            self.ready.finish(ready)
            self._advance()

    def on_reply(self, reply: Any, fds: Sequence[Descriptor]) -> None:
        job, self._sent, self._deadline = self._sent, None, None
        assert job is not None
        self._failures *= job.preparatory
        if job.last:
            self.stop()
        elif self._queue:
            self._advance()
        if type(reply) is messages.Result:
            job.on_result(reply, fds)
        else:
            job.on_error(ServiceError(reply.code, reply.message))

    def on_text(self, text: str, is_log: bool) -> None:
        if is_log:
            self._log = (self._log + text[-_LOG_CHARACTERS:])[-_LOG_CHARACTERS:]
            if self._on_log is not None:
                self._on_log(text)
        if self._sent is not None:
            self._sent.on_text(text, is_log)

    def on_end(self, verdict: Verdict) -> None:
        died = WorkerDied(verdict.cause, verdict.limit, self._log)
        job, self._sent, self._connection, self._deadline = self._sent, None, None, None
        self._gone.finish()
        if self.state == "closed":
            self.ready.finish(error=self._obituary)
            return
        if verdict.cause != _STOPPED:
            # A limit or a cancellation that ended a call says nothing about the next one.
            self._failures += job is None or not (job.finished or verdict.limit)
            self.unnoticed = died if job is None or job.finished else None
        final = not self._max_restarts or self._failures > self._max_restarts
        never_ready, self.state = self.state == "starting", "failed" if final else "idle"
        self._obituary = died
        if final and self._max_restarts:
            cause = f"has used its {self._max_restarts} restarts; the last time, it {died.cause}"
            self._obituary = WorkerDied(cause, None, died.logs)
        if self._on_end is not None:
            self._on_end(died)
        self.ready.finish(error=died)
        if job is not None:
            job.on_error(died)
        if final or never_ready:
            self._fail_queued(died if never_ready else self._obituary)
        self._advance()

    @interrupts.protected
    def _admit(self, job: Job) -> None:
        with lock:
            if self.state in ("closed", "failed"):
                job.on_error(self._obituary)
            elif len(self._queue) >= self._most_queued:
                full = f"the worker's queue is full: {self._most_queued} calls are waiting"
                job.on_error(ServiceError(Code.RESOURCE_EXHAUSTED, full))
            elif not job.finished:
                job.worker = self
                (self._queue.appendleft if job.preparatory else self._queue.append)(job)
                if self._connection and (source := self._connection.source):
                    job.source = source
                    if not source.claimed and self.state == "ready":
                        source.claim()
                self._advance()

    def _advance(self) -> None:
        if not self._queue or self._sent is not None:
            return
        if self.state == "idle":
            self._start()
        elif self.state == "ready" and self._connection and self._connection.open:
            job = self._sent = self._queue.popleft()
            self._connection.ask(job.id, job.frame, job.fds)
            job.fds = ()
            self._expect(job.timeout or self.spec.limits.seconds)

    @interrupts.protected
    def _start(self) -> None:
        with lock:
            self.state, self._log, self.ready, self._gone = "starting", "", Call(), Call()
            self.generation += 1
            self.ready.label = f"the start of {self._hello.service}"
            try:
                connection = self._connection = Connection(
                    self._place, self.spec, self._hello, self
                )
            except (OSError, ServiceError) as error:
                return self.on_end(Verdict(f"could not be started: {error}"))
            self.ready.source = connection.source
            return self._expect(self.spec.limits.seconds, self.start_seconds)

    def _fail_queued(self, error: WorkerDied) -> None:
        queued, self._queue = self._queue, deque()
        for job in queued:
            job.on_error(error)

    def _insist(self, job: Job, connection: Connection) -> None:
        with lock:
            if job is self._sent:
                connection.kill("was ended, because a cancelled call did not stop")

    def _expect(self, seconds: float, extra: float = 0.0) -> None:
        """One timer serves many calls: setting one for each would double the cost of a call."""
        self._deadline = time.monotonic() + seconds + extra, seconds
        if self._deadline[0] < self._alarm:
            self._set_alarm(self._deadline[0])

    def _set_alarm(self, when: float) -> None:
        self._alarm = when = min(when, time.monotonic() + _LONGEST_TIMER)
        self._place.later(when - time.monotonic(), lambda: self._on_alarm(when))

    def _on_alarm(self, alarm: float) -> None:
        with lock:
            if alarm != self._alarm:
                return
            self._alarm = float("inf")
            if self._deadline is None or self._connection is None:
                return
            when, seconds = self._deadline
            if time.monotonic() < when:
                self._set_alarm(when)
            elif self.pid is None:  # waiting for the node is not the worker's time
                self._expect(seconds, self.start_seconds)
            else:
                self._connection.kill(
                    f"ran for longer than its time limit of {seconds:g} s", "seconds"
                )
