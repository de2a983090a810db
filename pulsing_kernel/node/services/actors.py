"""actors@1: list, inspect, spawn and stop actors."""

from dataclasses import dataclass
from typing import Any

from pulsing_kernel.node.actor_types import ActorTypes
from pulsing_kernel.node.core.context import Context, LongWork
from pulsing_kernel.node.peers import Peers
from pulsing_kernel.node.placements import stack_of
from pulsing_kernel.node.registry import Record
from pulsing_kernel.node.services.base import CoreService
from pulsing_kernel.node.supervisor import Supervisor
from pulsing_kernel.protocol import core
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.manifest import Body

Json = dict[str, Any]


@dataclass
class Actors(CoreService):
    manifest = core.ACTORS

    actors: Supervisor
    types: ActorTypes
    peers: Peers

    def on_list(self, body: core.ListActors, context: Context) -> Json:
        registry = self.actors.registry
        records = [*(registry.ended.values() if body.ended else ()), *registry.living.values()]
        return {"actors": [record.describe() for record in records if not record.hidden]}

    def on_get(self, body: core.ByName, context: Context) -> Json:
        record = self.actors.registry.find(body.name)
        return {**record.describe(), "methods": list(record.spawn["identity"]["methods"])}

    def on_types_list(self, body: Body, context: Context) -> Json:
        return {"types": sorted(self.types.names)}

    def on_logs(self, body: core.Logs, context: Context) -> Json:
        record = self.actors.registry.find(body.name, ended=True)
        text = record.log.tail(body.lines).encode(errors="replace").decode()
        return {"name": record.name, "text": text}

    async def on_stack(self, body: core.ByName, context: Context) -> Json:
        record = self._find(body.name, context)
        return {"name": record.name, "text": await stack_of(record)}

    async def on_spawn(self, body: core.SpawnActor, context: Context) -> Json:
        record = await self.types.spawn(body)
        if obituary := await self.actors.until_ready(record):
            raise ServiceError(Code.INVALID_ARGUMENT, f"actor {record.name!r} {obituary['cause']}")
        return {**self.on_get(core.ByName(record.id), context), "node_id": self.types.node_id}

    async def on_stop(self, body: core.StopActor, context: Context) -> Json:
        record = self._find(body.name, context)
        # A name also covers an older actor that its replacement has not yet displaced.
        records = {record, *self.actors.registry.named(body.name)}
        await self.actors.stop_all(list(records), body.timeout_secs, "was stopped")
        return record.describe()

    async def on_restart(self, body: core.StopActor, context: Context) -> Json:
        record = self._find(body.name, context)
        await self.actors.restart(record, body.timeout_secs)
        return record.describe()

    async def on_upgrade(self, body: core.ByName, context: Context) -> Json:
        record = self._find(body.name, context)
        await self.types.upgrade(record)
        return record.describe()

    def on_stop_all(self, body: core.Grace, context: Context) -> LongWork:
        records = self.actors.registry.visible()

        async def newest_first() -> Json:
            for record in reversed(records):
                await self.actors.stop_all([record], body.timeout_secs, "was stopped")
            return {"stopped": len(records)}

        return LongWork(newest_first)

    def _find(self, name: str, context: Context) -> Record:
        """For `async` handlers, which run between reads of the links."""
        self.peers.catch_up(context.caller.pid)
        return self.actors.registry.find(name)
