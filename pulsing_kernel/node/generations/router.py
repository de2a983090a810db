"""A service with generations, as the directory sees it. Each request goes to exactly one."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from pulsing_kernel.node.core.context import Context
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.core.service import Health, Service, State
from pulsing_kernel.node.generations.endpoint import Endpoint, Lane, Request
from pulsing_kernel.node.services.vitals import TRIPPED
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.generations import AS_JSON, MAX_ERROR_CHARACTERS
from pulsing_kernel.protocol.manifest import Access, Exposure, Manifest, Operation
from pulsing_kernel.protocol.wire import ARRAYS, JSON, MAX_BODY_BYTES
from pulsing_kernel.worker_protocol.payload import Payload

_PROBE_SECONDS = 0.5
_NOTE_SECONDS = 1.0  # between reports of failed requests


class Router:
    """`on_unhealthy` says whether it will do something about it."""

    def __init__(
        self,
        directory: Directory,
        note: Callable[[str], None],
        on_unhealthy: Callable[[Endpoint, str], bool],
    ) -> None:
        self.main, self.canary = Lane(), Lane()
        self.share = 0.0
        self.failure: str | None = None  # why nothing serves until the next change
        self._directory = directory
        self._note = note
        self._on_unhealthy = on_unhealthy
        self._service: Service | None = None
        self._closed = False
        self._owed = 0.0  # requests, to the canary
        self._noted = 0.0

    @property
    def unmounted(self) -> bool:
        service, listed = self._service, self._directory.services
        return self._closed or bool(service and listed.get(service.manifest.id) is not service)

    async def publish(self) -> None:
        """Have the directory declare what the main lane now serves."""
        assert self.main.endpoint is not None
        manifest, service = _manifest(self.main.endpoint), self._service
        self.failure = None
        if service is None:
            self._service = await self._directory.add(manifest, self)
            return
        service.declare(manifest)
        if service.state != State.READY or service.health.status == "unhealthy":
            async with service.changing:
                if service.state != State.READY and not self.unmounted:
                    await service.start()

    def drop_canary(self) -> Endpoint | None:
        """What waits for it goes to the main lane."""
        canary = self.canary.endpoint
        self.canary.serve(None)
        self.main.queue.extend(self.canary.queue)
        self.canary.queue.clear()
        self.main.pump()
        return canary

    async def close(self) -> None:
        self._closed = True
        endpoints = self.drop_canary(), self.main.endpoint
        self.main.serve(None)
        self.main.refuse_all("the service was stopped")
        for closing in [endpoint.close() for endpoint in endpoints if endpoint]:
            await closing

    async def start(self) -> None:
        if self.main.endpoint is not None:
            self.main.endpoint.vitals.timeouts = 0

    async def stop(self) -> None:
        """An unhealthy service leaves Ready, but keeps its process and state: it may get better."""
        if self._service is not None and self._service.health.status != "unhealthy":
            await self.close()

    async def health(self) -> Health:
        if (canary := self.canary.endpoint) is not None:
            await self._examine(canary)
        if self.failure is not None or self.main.endpoint is None:
            return Health("unhealthy", self.failure or "stopped")
        return await self._examine(self.main.endpoint)

    async def _examine(self, endpoint: Endpoint) -> Health:
        health = await endpoint.health(_PROBE_SECONDS)
        if health.status == "unhealthy" and self._on_unhealthy(endpoint, str(health.detail)):
            return Health("degraded", f"recovering: {health.detail}")
        return health

    def handle(self, operation: str, body: Any, context: Context) -> asyncio.Future[Any]:
        lane, endpoint = self.main, self.main.endpoint
        if self.failure is not None or endpoint is None:
            raise ServiceError(Code.UNAVAILABLE, f"{context.target}: {self.failure or 'stopped'}")
        if endpoint.vitals.tripped and not self._on_unhealthy(endpoint, str(TRIPPED.detail)):
            raise ServiceError(Code.UNAVAILABLE, f"{context.target}: {TRIPPED.detail}")
        if self.canary.endpoint is not None and operation in self.canary.endpoint.operations:
            self._owed += self.share
            if self._owed >= 1 - 1e-9:
                lane, self._owed = self.canary, self._owed - 1
        answer = _Answer(context, self._report)
        if context.content_type == ARRAYS:
            payload = Payload(body.get("value"), body.get("arrays"), context.attached or [])
        else:
            payload = Payload(body, None, [])
        if context.attached is None and endpoint.plan.interface.arrays:  # it gets lists instead
            payload = payload._replace(value=[operation, payload.value])
            lane.queue.append(Request(operation, AS_JSON, payload, answer))
        else:
            lane.queue.append(Request(operation, operation, payload, answer))
        lane.pump()
        return answer

    def _report(self, context: Context, error: ServiceError) -> None:
        """The caller gets only a trace id, and the owner the traceback."""
        if time.monotonic() - self._noted > _NOTE_SECONDS:
            self._noted = time.monotonic()
            what = f"{context.target} {context.operation} failed in trace {context.trace_id}"
            self._note(f"{what}:\n{error.message[-MAX_ERROR_CHARACTERS:].rstrip()}")


class _Answer(asyncio.Future[Any]):
    """Turns what the process sent into the reply."""

    def __init__(self, context: Context, report: Callable[[Context, ServiceError], None]) -> None:
        super().__init__()
        self._request = context
        self._report = report

    def set_result(self, payload: Payload) -> None:
        context = self._request
        context.attached = list(payload.fds)
        context.reply_type = ARRAYS if payload.arrays else JSON
        arrays = {"value": payload.value, "arrays": payload.arrays}
        super().set_result(arrays if payload.arrays else payload.value)

    def set_exception(self, error: Any) -> None:
        if error.code == Code.INTERNAL:
            self._report(self._request, error)
        super().set_exception(error)


def _manifest(endpoint: Endpoint) -> Manifest:
    plan = endpoint.plan
    operations = (
        Operation(
            signature.name,
            signature.doc,
            Access.OPERATE,
            content_types=(JSON, ARRAYS) if plan.interface.arrays else (JSON,),
            max_request_bytes=MAX_BODY_BYTES,
            timeout_secs=endpoint.seconds,
            max_concurrency=4096,
            schema=signature.parameters,
        )
        for signature in plan.interface.operations
    )
    return Manifest(
        id=plan.id,
        operations=tuple(operations),
        version=f"{plan.id.partition('@')[2]}.{plan.number}",
        exposure=Exposure.AUTHENTICATED_REMOTE if plan.remote else Exposure.LOCAL_ONLY,
        capabilities=tuple(plan.capabilities()),
        source=f"sha256:{plan.program.digest}",
    )
