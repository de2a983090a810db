"""runtime@1: the node itself, its directory, its long work and who may reach it."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from pulsing_kernel.node.core.audit import Audit
from pulsing_kernel.node.core.context import Context, LongWork
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.core.gateway import Gateway
from pulsing_kernel.node.core.operations import Operations
from pulsing_kernel.node.core.service import Component
from pulsing_kernel.node.services.base import CoreService
from pulsing_kernel.protocol import __version__, core
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.manifest import Body, Manifest, describe
from pulsing_kernel.protocol.wire import check_extension_id

Json = dict[str, Any]


class Node(NamedTuple):
    """The capability to identify the node and to drain it."""

    id: str
    address: str
    uptime: Callable[[], float]
    actor_count: Callable[[], int]
    owner: Callable[[], Json]
    drain: Callable[[], Coroutine[Any, Any, None]]


@dataclass
class Runtime(CoreService):
    manifest = core.RUNTIME

    node: Node
    directory: Directory
    operations: Operations
    audit: Audit
    access: Gateway
    endpoints: Callable[[Manifest, str], Component]

    def on_ping(self, body: Body, context: Context) -> Json:
        return {"node_id": self.node.id, "timestamp": int(time.time() * 1000)}

    def on_node_info(self, body: Body, context: Context) -> Json:
        return {
            "node_id": self.node.id,
            "addr": self.access.address if context.caller.remote else self.node.address,
            "version": __version__,
            "uptime_secs": self.node.uptime(),
            "pid": os.getpid(),
            "state": self.directory.state,
            "owner": self.node.owner(),
        }

    def on_health(self, body: Body, context: Context) -> Json:
        services = {name: s.health.status for name, s in self.directory.services.items()}
        return {
            "status": "healthy" if self.directory.ready else "unhealthy",
            "state": self.directory.state,
            "services": services,
            "actors_count": self.node.actor_count(),
            "uptime_secs": self.node.uptime(),
        }

    def on_ready(self, body: Body, context: Context) -> Json:
        return {"ready": self.directory.ready, "state": self.directory.state}

    def on_services_list(self, body: Body, context: Context) -> Json:
        return {"services": [service.describe() for service in self.directory.services.values()]}

    def on_services_get(self, body: core.ById, context: Context) -> Json:
        service = self.directory.get(body.id)
        return {**service.describe(), "manifest": describe(service.manifest)}

    async def on_services_mount(self, body: core.Mount, context: Context) -> Json:
        manifest = body.manifest
        check_extension_id(manifest.id)
        if manifest.kind != "extension" or manifest.required or manifest.capabilities:
            message = "a mounted actor is an optional extension, with no capability of the host's"
            raise ServiceError(Code.INVALID_ARGUMENT, message)
        return (await self.directory.add(manifest, self.endpoints(manifest, body.actor))).describe()

    def on_services_unmount(self, body: core.Unmount, context: Context) -> LongWork:
        service = self.directory.get(body.id)
        if service.manifest.kind == "core":
            raise ServiceError(Code.PERMISSION_DENIED, f"{body.id} is a core service")
        return LongWork(
            lambda: self.directory.remove(service, body.timeout_secs), cancellable=False
        )

    def on_operations_list(self, body: Body, context: Context) -> Json:
        return {"operations": [handle.describe() for handle in self.operations.handles.values()]}

    async def on_operations_get(self, body: core.Poll, context: Context) -> Json:
        handle = self.operations.get(body.id)
        await asyncio.wait([handle.task], timeout=body.wait_secs)
        return handle.describe()

    async def on_operations_cancel(self, body: core.ById, context: Context) -> Json:
        return (await self.operations.cancel(body.id, context.caller)).describe()

    def on_audit_list(self, body: core.AuditQuery, context: Context) -> Json:
        return {"entries": self.audit.latest(body.limit, body.reads)}

    def on_access_listen(self, body: core.Listen, context: Context) -> Json:
        self.access.listen(body.address, body.key_file)
        return self.access.describe()

    def on_access_close(self, body: Body, context: Context) -> Json:
        self.access.stop_listening()
        return self.access.describe()

    def on_access_allow(self, body: core.Allow, context: Context) -> Json:
        self.access.allowed[body.key] = body.access
        return self.access.describe()

    def on_access_revoke(self, body: core.ByKey, context: Context) -> Json:
        if self.access.allowed.pop(body.key, None) is None:
            raise ServiceError(Code.NOT_FOUND, "that key is not on the allowlist")
        return self.access.describe()

    def on_access_list(self, body: Body, context: Context) -> Json:
        return self.access.describe()

    def on_drain(self, body: Body, context: Context) -> LongWork:
        return LongWork(self.node.drain, cancellable=False)
