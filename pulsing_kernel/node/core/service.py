"""One entry of the directory: a service, its state and its health."""

import asyncio
from collections import Counter
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from pulsing_kernel.node.core.context import Context
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.manifest import Manifest

STEP_SECONDS = 10.0  # for a component to start, to stop, or to say how it is


class State(StrEnum):
    """Of a node or a service."""

    BOOTING = "Booting"
    REGISTERED = "Registered"
    STARTING = "Starting"
    READY = "Ready"
    DRAINING = "Draining"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    FAILED = "Failed"


class Lifecycle:
    """A state that changes only along the given edges."""

    def __init__(self, state: State, edges: dict[State, set[State]]) -> None:
        self.state = state
        self._edges = edges

    def move(self, state: State) -> None:
        if state not in self._edges.get(self.state, ()):
            raise ServiceError(Code.CONFLICT, f"cannot go from {self.state} to {state}")
        self.state = state


_EDGES = {
    State.REGISTERED: {State.STARTING},
    State.STARTING: {State.READY, State.FAILED},
    State.READY: {State.STOPPING},
    State.STOPPING: {State.STOPPED, State.FAILED},
    State.STOPPED: {State.REGISTERED},  # to recover, a service begins again
    State.FAILED: {State.REGISTERED},
}


class Health(NamedTuple):
    status: str = "healthy"  # or "degraded", which still serves, or "unhealthy"
    detail: str | None = None


class Component(Protocol):
    async def start(self) -> None: ...

    async def stop(self) -> None:
        """Also called after a failed start, to undo it."""

    async def health(self) -> Health: ...

    def handle(self, operation: str, body: Any, context: Context) -> Any:
        """Give the reply's body, a coroutine or future for it, or `LongWork`."""


class Service(Lifecycle):
    def __init__(self, manifest: Manifest, component: Component) -> None:
        super().__init__(State.REGISTERED, _EDGES)
        self.declare(manifest)
        self.component = component
        self.health = Health("unhealthy", "not started")
        self.requests = 0
        self.refusals = 0
        self.busy: Counter[str] = Counter()  # requests in flight, by operation
        self.in_flight: set[asyncio.Future[Any]] = set()
        self.changing = asyncio.Lock()

    def declare(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.operations = {operation.name: operation for operation in manifest.operations}

    async def start(self) -> None:
        """Become Ready, but only after a health handshake, or else Failed with nothing left."""
        if self.state != State.REGISTERED:
            self.move(State.REGISTERED)
        self.move(State.STARTING)
        failure = await _attempt(self.component.start())
        if failure is None and (await self.check()).status == "unhealthy":
            failure = self.health.detail or "it is unhealthy"
        if failure is None:
            return self.move(State.READY)
        await _attempt(self.component.stop())
        return self.fail(failure)

    async def stop(self, grace: float) -> None:
        """Close admission, wait for the requests in flight, then cancel them."""
        if self.state != State.READY:
            return None
        self.move(State.STOPPING)
        if self.in_flight:
            _, late = await asyncio.wait(self.in_flight, timeout=grace)
            for task in late:
                task.cancel()
            if late:
                await asyncio.wait(late, timeout=STEP_SECONDS)
        if failure := await _attempt(self.component.stop()):
            return self.fail(failure)
        if self.health.status != "unhealthy":
            self.health = Health("unhealthy", "stopped")
        return self.move(State.STOPPED)

    def fail(self, reason: str) -> None:
        self.health = Health("unhealthy", reason)
        self.move(State.FAILED)

    async def check(self) -> Health:
        async def ask() -> None:
            self.health = await self.component.health()

        if failure := await _attempt(ask()):
            self.health = Health("unhealthy", failure)
        return self.health

    def describe(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            "id": manifest.id,
            "kind": manifest.kind,
            "version": manifest.version,
            "state": self.state,
            "health": self.health.status,
            "detail": self.health.detail,
            "exposure": manifest.exposure,
            "required": manifest.required,
            "operations": list(self.operations),
        }


async def _attempt(step: Any) -> str | None:
    """Await a component's step within the bound, and say why it failed, if it did."""
    try:
        async with asyncio.timeout(STEP_SECONDS):
            await step
    except TimeoutError:
        return f"it did not answer within {STEP_SECONDS:g} s"
    except Exception as error:
        return error.message if isinstance(error, ServiceError) else repr(error)
    return None
