"""One sandboxed process of a generation, and the queue of requests in front of it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from pulsing_kernel.node.core.service import Health
from pulsing_kernel.node.services.vitals import Vitals
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.generations import EXPORT, IMPORT, Plan
from pulsing_kernel.sandbox.spec import Spec
from pulsing_kernel.transport.call import Call
from pulsing_kernel.worker_protocol.host import Worker, WorkerDied
from pulsing_kernel.worker_protocol.messages import Hello
from pulsing_kernel.worker_protocol.payload import Payload

_GRACE_SECONDS = 0.5  # between interrupting a request that is over its time, and killing the tree


class Snapshot(NamedTuple):
    """What `export_state` returned. The node never looks inside."""

    payload: Payload
    number: int
    taken: float

    def __str__(self) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(self.taken))
        return f"the state that generation {self.number} had at {clock}"


class Endpoint:
    def __init__(self, place: Any, plan: Plan, on_end: Callable[[Endpoint], object]) -> None:
        spec = msgspec.convert(plan.sandbox, Spec)
        self.plan = plan
        self.number = plan.number
        self.operations = {operation.name for operation in plan.interface.operations}
        self.exports = "export_state" in plan.interface.hooks
        self.imports = "import_state" in plan.interface.hooks
        self.seconds = spec.limits.seconds
        self.inherited: Snapshot | None = None  # the state that it began with
        self.cause: str | None = None  # of its end
        self.busy = 0
        self.requests = self.errors = 0
        self.on_idle: Callable[[], object] = lambda: None
        self.vitals = Vitals(lambda: self._follow(self._worker.health()))
        self._on_end = on_end
        hello = Hello(**plan.hello())
        self._worker = Worker(place, spec, hello, on_end=self._ended)
        self.logs = self._worker.logs

    async def loaded(self) -> None:
        await self._worker.ready

    async def start(self, state: Snapshot | None = None) -> None:
        """Return once it has loaded, taken `state` and said that it is healthy."""
        await self.loaded()
        if state is not None:
            await self._follow(self._worker.call(IMPORT, state.payload))
            self.inherited = state
        if (health := await self.health(None)).status == "unhealthy":
            raise ServiceError(Code.UNAVAILABLE, f"it is unhealthy: {health.detail}")

    async def health(self, patience: float | None) -> Health:
        if self.cause is not None:
            return Health("unhealthy", f"it {self.cause}")
        return await self.vitals.health("health" in self.plan.interface.hooks, patience)

    async def export(self) -> Snapshot:
        """The state after the request in hand."""
        payload = await self._follow(self._worker.call(EXPORT, Payload({}, None, [])))
        return Snapshot(payload, self.number, time.time())

    def send(self, operation: str, body: Payload, answer: asyncio.Future[Payload]) -> None:
        self.requests += 1
        call = self._worker.call(operation, body, self.seconds + _GRACE_SECONDS)
        self._follow(call, answer)
        # Only its own time limit interrupts it: a caller in a hurry must not cost anyone state.
        timer = asyncio.get_running_loop().call_later(self.seconds, self._interrupt, call)
        call.watch(lambda: self._count(call, timer))

    async def drain(self) -> None:
        if self.busy:
            idle = asyncio.Event()
            self.on_idle = idle.set
            await idle.wait()

    def close(self) -> Call[None]:
        self.cause = self.cause or "was stopped"
        return self._worker.close()

    def _follow(
        self, call: Call[Any], answer: asyncio.Future[Any] | None = None
    ) -> asyncio.Future[Any]:
        """Count the process as busy until `call` is over."""
        future = answer or asyncio.Future()

        def settle() -> None:
            self.busy -= 1
            if isinstance(error := call.exception(), WorkerDied):
                self.cause = self.cause or error.cause
            if future.done():
                pass
            elif error is None:
                future.set_result(call.result())
            else:
                stopped = ServiceError(Code.UNAVAILABLE, f"{self.plan.id} was stopped")
                future.set_exception(error if isinstance(error, ServiceError) else stopped)
                future.exception()  # whoever asked may have left
            if not self.busy:
                self.on_idle()

        self.busy += 1
        call.watch(settle)
        return future

    def _count(self, call: Call[Any], timer: asyncio.TimerHandle) -> None:
        timer.cancel()
        self.errors += call.failed
        if not call.cancelled():
            self.vitals.timeouts = 0

    def _interrupt(self, call: Call[Any]) -> None:
        self.vitals.timeouts += 1
        self._follow(self._worker.health())  # no request is sent before it has come round
        call.abort(ServiceError(Code.DEADLINE_EXCEEDED, "it did not finish in time"), True)

    def _ended(self, died: WorkerDied) -> None:
        self.cause = died.cause
        self._on_end(self)


class Request(NamedTuple):
    name: str  # the operation that the caller asked for
    operation: str
    body: Payload
    answer: asyncio.Future[Payload]


class Lane:
    """Requests wait here, and not in the process, so that the next one can take them over."""

    def __init__(self) -> None:
        self.endpoint: Endpoint | None = None
        self.queue: deque[Request] = deque()
        self.paused = False

    def serve(self, endpoint: Endpoint | None) -> None:
        self.endpoint, self.paused = endpoint, False
        if endpoint is not None:
            endpoint.on_idle = self.pump
        self.pump()

    def pump(self) -> None:
        endpoint = self.endpoint
        while self.queue and endpoint and not (self.paused or endpoint.busy or endpoint.cause):
            name, operation, body, answer = self.queue.popleft()
            if answer.done():
                continue
            if name in endpoint.operations:
                endpoint.send(operation, body, answer)
            else:
                message = f"generation {endpoint.number} has no operation {name!r}"
                answer.set_exception(ServiceError(Code.NOT_FOUND, message))

    def refuse_all(self, reason: str) -> None:
        while self.queue:
            if not (answer := self.queue.popleft().answer).done():
                answer.set_exception(ServiceError(Code.UNAVAILABLE, reason))
