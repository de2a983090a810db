"""The directory of services, and the node's lifecycle, which follows from theirs."""

import asyncio
from graphlib import CycleError, TopologicalSorter

from pulsing_kernel.node.core.service import Component, Lifecycle, Service, State
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.protocol.manifest import Manifest

_GRACE_SECONDS = 1.0
_EDGES = {
    State.BOOTING: {State.STARTING},
    State.STARTING: {State.READY, State.FAILED},
    State.READY: {State.DRAINING, State.FAILED},
    State.DRAINING: {State.STOPPED, State.FAILED},
    State.FAILED: {State.DRAINING, State.STOPPED},
}


class Directory(Lifecycle):
    def __init__(self) -> None:
        super().__init__(State.BOOTING, _EDGES)
        self.services: dict[str, Service] = {}  # once booted, in the order that they started
        self._checks: dict[Service, asyncio.Task[None]] = {}

    @property
    def ready(self) -> bool:
        required = [service for service in self.services.values() if service.manifest.required]
        return self.state == State.READY and all(s.state == State.READY for s in required)

    def register(self, manifest: Manifest, component: Component) -> Service:
        if manifest.id in self.services:
            raise ServiceError(Code.CONFLICT, f"the service {manifest.id} already exists")
        service = self.services[manifest.id] = Service(manifest, component)
        return service

    def get(self, service_id: str) -> Service:
        if service_id not in self.services:
            guess = nearest(service_id, list(self.services))
            raise ServiceError(Code.NOT_FOUND, f"there is no service {service_id!r}.{guess}")
        return self.services[service_id]

    def missing_dependency(self, service: Service) -> str | None:
        """A service that this one needs, directly or not, and that is not Ready."""
        for name in service.manifest.dependencies:
            needed = self.services.get(name)
            if needed is None or needed.state != State.READY:
                return name
            if indirect := self.missing_dependency(needed):
                return indirect
        return None

    async def boot(self) -> None:
        """Start the services. If a required one fails, stop the others and raise."""
        self.move(State.STARTING)
        graph = {name: service.manifest.dependencies for name, service in self.services.items()}
        try:
            order = [name for name in TopologicalSorter(graph).static_order() if name in graph]
        except CycleError as cycle:
            self.move(State.FAILED)
            message = f"services depend on each other: {' -> '.join(cycle.args[1])}"
            raise ServiceError(Code.INVALID_ARGUMENT, message) from None
        self.services = {name: self.services[name] for name in order}
        for name, service in self.services.items():
            await self._start(service)
            if service.manifest.required and service.state != State.READY:
                self.move(State.FAILED)
                await self._stop_all()
                raise ServiceError(Code.UNAVAILABLE, f"{name} failed: {service.health.detail}")
        self.move(State.READY)

    async def add(self, manifest: Manifest, component: Component) -> Service:
        """Start a further service. If that fails, it is not kept."""
        service = self.register(manifest, component)
        async with service.changing:
            await self._start(service)
            if service.state != State.READY:
                del self.services[manifest.id]
                raise ServiceError(
                    Code.UNAVAILABLE, f"{manifest.id} failed: {service.health.detail}"
                )
        return service

    async def remove(self, service: Service, grace: float) -> None:
        async with service.changing:
            await service.stop(grace)
            if self.services.get(service.manifest.id) is service:
                del self.services[service.manifest.id]

    def check_health(self) -> list[asyncio.Task[None]]:
        """Begin a check of each service that is not in one, so that a slow one delays no other."""
        for service in self.services.values():
            if service not in self._checks and self.state == State.READY:
                self._checks[service] = asyncio.create_task(self._check(service))
        return list(self._checks.values())

    async def shut_down(self) -> None:
        if self.state != State.DRAINING:
            self.move(State.DRAINING)
        await self._stop_all()
        self.move(State.STOPPED)

    async def _check(self, service: Service) -> None:
        """Take an unhealthy service out of Ready. The next check tries to start it again."""
        try:
            async with service.changing:
                if (
                    self.state != State.READY
                    or self.services.get(service.manifest.id) is not service
                ):
                    return
                if service.state != State.READY:
                    await self._start(service)
                    if service.manifest.required and service.state == State.FAILED:
                        self._fail()
                elif (await service.check()).status == "unhealthy":
                    await service.stop(_GRACE_SECONDS)
        finally:
            del self._checks[service]

    def _fail(self) -> None:
        if self.state == State.READY:  # it may have begun to drain meanwhile
            self.move(State.FAILED)

    async def _start(self, service: Service) -> None:
        if (missing := self.missing_dependency(service)) is None:
            await service.start()
        elif service.state == State.REGISTERED:
            service.move(State.STARTING)
            service.fail(f"it needs {missing}, which is not Ready")

    async def _stop_all(self) -> None:
        for service in reversed(list(self.services.values())):
            async with service.changing:
                await service.stop(_GRACE_SECONDS)
