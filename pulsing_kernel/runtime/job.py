"""One call, from the mailbox to its answer, and the caller that it came from."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pulsing_kernel.protocol.errors import Code, Deadlock, ServiceError
from pulsing_kernel.protocol.frames import STREAM_WINDOW
from pulsing_kernel.transport import attachment, interrupts, reactor
from pulsing_kernel.transport.call import Call

if TYPE_CHECKING:
    import asyncio

    from pulsing_kernel.runtime.actor import Actor


class Caller:
    """Where jobs come from and answers go. Subclasses say how values travel."""

    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}

    def open(self, job: Job) -> Any:
        """The job's method name, arguments and keywords."""
        return job.payload

    def reply(self, job: Job, kind: int, value: object) -> int:
        """Send a result or an item, and return the credits that it cost. May raise."""
        raise NotImplementedError

    def fail(self, job: Job, error: BaseException) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The actor has ended."""


class Job:
    __slots__ = (
        *("actor", "caller", "kind", "ident", "cell", "payload", "name", "cancelled", "paused"),
        *("interrupted", "thread", "task", "began", "items", "credit", "attached"),
        "request_context",
    )
    began: int

    def __init__(
        self, actor: Actor, caller: Caller, kind: int, ident: int, cell: int, payload: Any
    ) -> None:
        self.actor = actor
        self.caller = caller
        self.kind = kind
        self.ident = ident
        self.cell = cell
        self.payload = payload
        self.name = "a call"
        self.cancelled = self.interrupted = self.paused = False
        self.thread: int | None = None  # while plain code of the user's runs
        self.task: asyncio.Task[None] | None = None
        self.items: Any = None  # a stream's generator
        self.credit = STREAM_WINDOW
        self.attached: Any = ()
        self.request_context: dict[str, Any] | None = None

    @interrupts.exposed
    def enter(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run the user's code. Only in here can `interrupt` raise."""
        if self.cancelled:
            raise KeyboardInterrupt
        return function(*args, **kwargs)

    def interrupt(self) -> None:
        """Cancel the job, and stop its code as a cell would be stopped: once, when Python can."""
        self.cancelled = True
        if (task := self.task) is not None:
            task.get_loop().call_soon_threadsafe(task.cancel)
        elif (thread := self.thread) is None or self.interrupted:
            return
        elif thread == threading.main_thread().ident:
            signal.pthread_kill(thread, signal.SIGINT)
        elif not self._raise_in(thread):
            reactor.current().later(0.001, self.interrupt)

    def _raise_in(self, thread: int) -> bool:
        arguments = ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
        raise_soon = ctypes.pythonapi.PyThreadState_SetAsyncExc
        if (frame := sys._current_frames().get(thread)) is None:
            return False
        position = frame.f_lasti
        # The thread may have moved on during the check. After the check, it gets no turn.
        if interrupts.may_raise(frame) and frame.f_lasti == position and self.thread == thread:
            self.interrupted = True
            raise_soon(*arguments)
        return self.interrupted

    def blocked_on(self, call: Call[Any]) -> Callable[[], object]:
        """Tell the node whom this job waits for. It refuses a wait that closes a cycle."""
        node, targets = attachment.current, call.waits_for()
        if node is None or not targets or self not in self.actor.running:
            return lambda: None

        def then(answer: object, _: object) -> None:
            if isinstance(answer, ServiceError) and answer.code == Code.CONFLICT:
                call.abort(Deadlock(answer.message))

        actor, wait = self.actor, id(then)
        node.link.ask(then, "waiting", actor.id, wait, id(self), self.name, actor.slots, targets)
        return lambda: node.tell("waited", actor.id, wait)
