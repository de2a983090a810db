"""The classes that callers may spawn by name. The node has only their names; the owner has code."""

from pulsing_kernel.node.peers import Peer
from pulsing_kernel.node.registry import Record, Registry
from pulsing_kernel.protocol.core import SpawnActor
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest


class ActorTypes:
    def __init__(self, node_id: str, registry: Registry) -> None:
        self.node_id = node_id
        self.names: dict[str, Peer] = {}  # with the process that has each
        self._registry = registry
        self._claimed: set[str | None] = set()

    def forget(self, peer: Peer) -> None:
        self.names = {name: holder for name, holder in self.names.items() if holder is not peer}

    async def upgrade(self, record: Record) -> None:
        holder = self.names.get(record.spawn["identity"]["type"], record.parent)
        if not holder.alive:
            raise ServiceError(Code.UNAVAILABLE, "no process has the actor's class: run its cell")
        await holder.ask("upgrade", record.spawn["identity"])

    async def spawn(self, request: SpawnActor) -> Record:
        kind, name = request.actor_type, request.name
        if name and name.startswith("system/"):
            raise ServiceError(Code.PERMISSION_DENIED, f"{name!r} is reserved for the system")
        if kind not in self.names:
            guess = nearest(kind, list(self.names))
            raise ServiceError(Code.NOT_FOUND, f"no actor class {kind!r} is registered.{guess}")
        if name and (name in self._claimed or self._registry.named(name)):
            raise ServiceError(Code.CONFLICT, f"an actor is already named {name!r}")
        self._claimed.add(name)
        try:
            actor_id, _ = await self.names[kind].ask(
                "create", kind, name, request.args, request.kwargs
            )
        finally:
            self._claimed.discard(name)
        record = self._registry.get(actor_id)
        assert record is not None
        return record
