"""An actor's start and end, and the requests of the node that concern it."""

import sys
from collections.abc import Callable
from typing import Any

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.frames import CONTROL, INSPECT
from pulsing_kernel.protocol.records import Birth
from pulsing_kernel.runtime.actor import Actor, Engine
from pulsing_kernel.runtime.callers import Inbound, JsonCaller, SocketCaller
from pulsing_kernel.runtime.inspection import Inspector, stack_of
from pulsing_kernel.runtime.job import Caller, Job
from pulsing_kernel.runtime.upgrade import upgrade
from pulsing_kernel.shm import counters
from pulsing_kernel.transport import attachment, failures, reactor, threads
from pulsing_kernel.transport.link import Request

Recipe = Callable[[], tuple[type, Any, Any]]  # gives the class, arguments and keywords

hosted: dict[str, Life] = {}  # the actors that live in this process


class _Step(Caller):
    """Stands as the caller of a job that the runtime gives itself."""

    def __init__(self, then: Callable[[BaseException | None], None]) -> None:
        super().__init__()
        self._then = then

    def reply(self, job: Job, kind: int, value: object) -> int:
        self._then(None)
        return 0

    def fail(self, job: Job, error: BaseException) -> None:
        self._then(error)


class Life:
    """One run of an actor, from `__init__` to `on_stop`. A restart makes a new one."""

    is_main = False  # the process is its own

    def __init__(
        self,
        birth: Birth,
        recipe: Recipe,
        slot: int,
        engine: Callable[[Actor], Engine],
        inbound: Callable[[], Inbound],
    ) -> None:
        self.birth = birth
        self.recipe = recipe
        self.slot = slot
        self.upgraded_to: type | None = None
        self.ended = False
        self.exit_code = 0
        self.actor = actor = Actor(birth, counters.own.slot(slot))
        actor.engine = engine(actor)
        actor.on_exit = self._on_exit
        actor.operations = self._operation
        self._inbound = inbound
        self._inspector: Inspector | None = None
        self._stopping = self._overdue = self._winding_down = False
        hosted[actor.id] = self

    def start(self) -> None:
        """Run `__init__`, ahead of the calls that are waiting."""
        self.actor.queue.appendleft(self._job("__init__", self._construct, self._on_started))
        self.actor.slots = 1
        self.actor.engine.wake()

    def stop(self, grace: float) -> None:
        """End after the calls that were sent, but interrupt them after `grace` seconds."""
        if not self._stopping:
            self._stopping = True
            self.actor.accept(self._job("on_stop", self._take_last_calls, self._queue_end))
        reactor.current().later(grace, self._interrupt_calls)

    def connect(self, fd: int, data_only: bool) -> None:
        (JsonCaller if data_only else SocketCaller)(self.actor, self._inbound(), fd)

    def abandon(self) -> None:
        """Run nothing more, and let go of the state and the callers."""
        actor, self.ended = self.actor, True
        actor.slots, actor.instance, actor.last_error = 0, None, None
        actor.queue.clear()
        for job in list(actor.running):
            job.interrupt()
        if actor.callers:
            threads.workers.submit(self._hang_up)

    def _hang_up(self) -> None:
        with self._inbound().source.reading:
            for caller in list(self.actor.callers):
                caller.close()

    def on_ended(self) -> None:
        """Called once, when no more of the actor's code will run."""

    def _job(
        self, name: str, step: Callable[[], Any], then: Callable[[BaseException | None], None]
    ) -> Job:
        job = Job(self.actor, _Step(then), CONTROL, 0, self.birth["cell"], step)
        job.name = name
        return job

    def _operation(self, job: Job) -> tuple[Callable[..., Any], Any, Any]:
        if type(job.caller) is _Step:
            return job.payload, (), {}
        if job.kind == INSPECT:
            self._inspector = self._inspector or Inspector(self.actor)
            job.name, args, kwargs = job.caller.open(job)
            return getattr(self._inspector, job.name), args, kwargs
        job.name = "on_upgrade"
        return upgrade, (self.actor, job, self.is_main, self._on_upgraded), {}

    def _construct(self) -> Any:
        cls, args, kwargs = self.recipe()
        self.actor.instance = (self.upgraded_to or cls)(*args, **kwargs)
        return self._hook("on_start")

    def _hook(self, name: str) -> Any:
        instance = self.actor.instance
        return getattr(instance, name)() if hasattr(type(instance), name) else None

    def _on_started(self, error: BaseException | None) -> None:
        if error is None:
            self._tell("ready", self.slot)
            return
        step = "__init__" if self.actor.instance is None else "on_start"
        self._end(1, f"failed in {step}: {failures.summary(error)}", failures.pack_failure(error))

    def _on_upgraded(self, cls: type) -> None:
        self.upgraded_to = cls
        self.actor.receives = self.birth["receives"] = hasattr(cls, "receive")

    def _take_last_calls(self) -> None:
        self.actor.engine.refresh()  # the node's word may have overtaken calls in the socket

    def _queue_end(self, _: BaseException | None) -> None:
        if self._overdue:
            self._cancel_calls()
        self.actor.accept(self._job("on_stop", self._wind_down, self._on_stopped))

    def _interrupt_calls(self) -> None:
        if not self.ended and not self._winding_down:
            self._overdue = True
            self._cancel_calls()
            # A call may have been on its way from the queue to its thread.
            reactor.current().later(0.05, self._interrupt_calls)

    def _cancel_calls(self) -> None:
        for job in [*self.actor.queue, *self.actor.running]:
            if not job.cancelled and (type(job.caller), job.name) != (_Step, "on_stop"):
                self.actor.cancel(job)

    def _wind_down(self) -> Any:
        self._winding_down = True
        self._tell("winding_down")
        return self._hook("on_stop")

    def _on_stopped(self, error: BaseException | None) -> None:
        if error is not None:
            report = f"{self.actor.name}.on_stop failed:\n{failures.describe(error)}"
            print(report, end="", file=sys.stderr)
        self._end(0, "was stopped")

    def _on_exit(self, request: SystemExit) -> None:
        self._end(1 if request.code else 0, f"called sys.exit({request.code!r})")

    def _end(self, code: int, cause: str, error: bytes | None = None) -> None:
        self.actor.slots = 0
        if not self.ended:
            self.ended, self.exit_code = True, code
            self._tell("ended", cause, bool(code), error)
            self.on_ended()

    def _tell(self, event: str, *details: object) -> None:
        if attachment.current is not None and hosted.get(self.actor.id) is self:
            attachment.current.tell(event, self.actor.id, *details)


def _find(actor_id: str) -> Life:
    if actor_id not in hosted:
        raise ServiceError(Code.NOT_FOUND, "the actor has ended")
    return hosted[actor_id]


def _connect(request: Request, actor_id: str, data_only: bool) -> None:
    _find(actor_id).connect(request.fds[0].detach(), data_only)


def _stop(request: Request, actor_id: str, grace: float) -> None:
    _find(actor_id).stop(grace)


def _stack(request: Request, actor_id: str) -> None:
    request.answer(stack_of(_find(actor_id).actor))


attachment.handlers.update(connect=_connect, stop=_stop, stack=_stack)
