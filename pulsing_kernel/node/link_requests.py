"""What attached processes ask of the node. Each public method is one operation of the link."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pulsing_kernel.node.core.context import Caller
from pulsing_kernel.node.core.service import State
from pulsing_kernel.node.deadlocks import Wait
from pulsing_kernel.node.peers import Peer
from pulsing_kernel.node.registry import Ending, Record
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.records import Identity, Spawn
from pulsing_kernel.shm.counters import Table
from pulsing_kernel.shm.region import COUNTERS, Region
from pulsing_kernel.transport.link import Request

if TYPE_CHECKING:
    from pulsing_kernel.node.host import ActorSystem


def _after_others(handler: Callable[..., None]) -> Callable[..., None]:
    """Put a request off until all that the other processes have sent has been handled."""

    def handle(self: LinkRequests, peer: Peer, request: Request, *args: Any) -> None:
        try:
            self._host.peers.catch_up(peer.pid)
            handler(self, peer, request, *args)
        except Exception as error:
            request.fail(handler.__name__, error)

    def put_off(*args: Any) -> None:
        asyncio.get_running_loop().call_soon(handle, *args)

    return put_off


class LinkRequests:
    def __init__(self, host: ActorSystem) -> None:
        self._host = host
        self._tasks: set[asyncio.Task[Any]] = set()

    def table(self) -> dict[str, Callable[..., object]]:
        names = [name for name in vars(LinkRequests) if not name.startswith("_")]
        return {name: getattr(self, name) for name in names if name != "table"}

    # Any process.

    def counters(self, peer: Peer, request: Request) -> None:
        region = Region(request.fds[0].detach(), COUNTERS)
        region.close_descriptor()
        peer.table = Table(region)

    def regions(self, peer: Peer, request: Request, changes: list[tuple[int, int | None]]) -> None:
        self._host.memory.report(peer, changes)

    def array(self, peer: Peer, request: Request, region_id: int, *array: Any) -> None:
        if region := self._host.memory.regions.get(region_id):
            region.arrays.append(array)

    def map(self, peer: Peer, request: Request, descriptor: str) -> None:
        """Trade a descriptor for its regions. From then on the process itself holds them."""
        bundle = self._host.memory.use(descriptor, peer.pid).bundle
        request.answer(bundle.layout, [region.fd for region in bundle.regions if region.fd])
        self._host.memory.release(descriptor, peer.pid)

    def control(self, peer: Peer, request: Request, frames: list[bytes]) -> None:
        self._host.root.receive(frames, Caller.local(peer.pid), request.answer, request.fds)

    def flush(self, peer: Peer, request: Request, actor_id: str | None) -> None:
        """Answer once the output of one actor, or of all, is on its way to the owner."""
        if actor_id is None:
            self._host.in_process.catch_up()
        elif (record := self._host.registry.get(actor_id)) and record.life.pipes:
            record.life.pipes.catch_up()
        self._host.relay.flush()
        request.answer()

    def trace(self, peer: Peer, request: Request, *event: Any) -> None:
        if owner := self._host.relay.owner:
            owner.tell("trace", *event)

    @_after_others
    def catch_up(self, peer: Peer, request: Request) -> None:
        request.answer()

    # Hosts of sandboxed workers.

    def sandbox(self, peer: Peer, request: Request, preload: list[str]) -> None:
        self._host.sandboxes.start(preload, request.fds)

    def sandboxed(self, peer: Peer, request: Request, *message: Any) -> None:
        """A worker's own request to a service that it was granted."""
        self._host.sandboxes.relay(request.answer, *message)

    def forge(self, peer: Peer, request: Request, verb: str, *args: Any) -> None:
        getattr(self._host.forges, verb)(peer, request, *args)

    # The owner.

    def own(self, peer: Peer, request: Request, about: dict[str, Any], keep_seconds: float) -> None:
        if self._host.directory.state != State.READY:
            raise ServiceError(Code.UNAVAILABLE, "the node is shutting down")
        self._host.ownership.claim(peer, about, keep_seconds)
        request.answer(os.getpid())

    def types(self, peer: Peer, request: Request, names: list[str]) -> None:
        self._host.types.names.update(dict.fromkeys(names, peer))

    def shut_down(self, peer: Peer, request: Request) -> None:
        self._host.shut_down()

    # Callers of actors.

    def spawn(self, peer: Peer, request: Request, spawn: Spawn) -> None:
        """Like `connect`, this is answered when the actor's first life is over."""
        if self._host.directory.state != State.READY:
            raise ServiceError(Code.UNAVAILABLE, "the node is shutting down")
        fds, request.fds = request.fds, []
        has_socket = len(fds) > sum(count for _, count in spawn["parcels"])
        sock = fds.pop(0) if has_socket else None
        record = Record(spawn, fds, peer)
        self._host.supervisor.spawn(record)
        self._host.supervisor.connect(record.id, sock, request.answer)

    @_after_others
    def connect(self, peer: Peer, request: Request, actor_id: str) -> None:
        sock = request.fds.pop() if request.fds else None
        if record := self._host.registry.living.get(actor_id):
            self._introduce(peer, record)
        self._host.supervisor.connect(actor_id, sock, request.answer)

    @_after_others
    def until_ready(self, peer: Peer, request: Request, actor_id: str) -> None:
        async def wait(record: Record) -> None:
            request.answer(await self._host.supervisor.until_ready(record))

        task = asyncio.create_task(wait(self._host.registry.find(actor_id, ended=True)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @_after_others
    def resolve(self, peer: Peer, request: Request, name: str) -> None:
        record = self._host.registry.find(name)
        record.pinned |= peer is not record.parent
        record.known_to.add(peer)
        request.answer(record.spawn["identity"])

    @_after_others
    def identify(self, peer: Peer, request: Request, actor_id: str) -> None:
        """Unlike `resolve`, this does not keep the actor alive."""
        request.answer(self._host.registry.find(actor_id).spawn["identity"])

    def kept(self, peer: Peer, request: Request, name: str) -> None:
        records = [r for r in self._host.registry.named(name) if r.options.keep]
        request.answer([(r.spawn["identity"], r.spawn["fingerprint"]) for r in records[-1:]])

    def pin(self, peer: Peer, request: Request, actor_id: str) -> None:
        if record := self._host.registry.living.get(actor_id):
            record.pinned = True

    def let_go(self, peer: Peer, request: Request, actor_id: str) -> None:
        if (record := self._host.registry.living.get(actor_id)) and not record.pinned:
            self._host.supervisor.stop(record, 1.0, "ended with its last handle")

    @_after_others
    def monitor(self, peer: Peer, request: Request, target: Identity, watcher: str) -> None:
        record = self._host.registry.get(target["id"])
        if record and not record.gone.is_set():
            record.monitors.append((peer, watcher))
        else:
            cause = record.obituary["cause"] if record and record.obituary else "has ended"
            peer.tell("down", watcher, target, cause)

    def upgraded(self, peer: Peer, request: Request, identity: Identity, *code: Any) -> None:
        if record := self._host.registry.living.get(identity["id"]):
            if identity["methods"] != record.spawn["identity"]["methods"]:
                for other in record.known_to - {peer}:
                    other.tell("identity", identity)
            record.upgrade(identity, request.fds, *code)
        request.answer()

    def placed(self, peer: Peer, request: Request, actor_id: str, machine: str, pid: int) -> None:
        if record := self._host.registry.living.get(actor_id):
            record.life.elsewhere = machine, pid

    # Processes in which actors live.

    def ready(self, peer: Peer, request: Request, actor_id: str, slot: int) -> None:
        if record := self._hosted(peer, actor_id):
            self._host.supervisor.on_ready(record, slot)

    def winding_down(self, peer: Peer, request: Request, actor_id: str) -> None:
        if record := self._hosted(peer, actor_id):
            self._host.supervisor.on_winding_down(record)

    def ended(self, peer: Peer, request: Request, actor_id: str, *ending: Any) -> None:
        if record := self._hosted(peer, actor_id):
            self._host.supervisor.on_ended(record, Ending(*ending))

    def output(
        self, peer: Peer, request: Request, actor_id: str, cell: int, stream: str, text: str
    ) -> None:
        if record := self._hosted(peer, actor_id):
            if stream != "display":
                record.log.add(text)
            self._host.relay.add(record.name, cell, stream, text)

    def waiting(self, peer: Peer, request: Request, actor_id: str, key: int, *wait: Any) -> None:
        living = self._host.registry.living
        cycle = self._host.waits.add(actor_id, key, Wait(*wait)) if actor_id in living else []
        if cycle:
            steps = [f"{living[actor].name}.{method}" for actor, method in cycle]
            raise ServiceError(
                Code.CONFLICT,
                "actors are waiting for each other: "
                f"{' -> '.join([*steps, living[actor_id].name])}. "
                "Use .tell(), call the method on self, or raise the concurrency option.",
            )
        request.answer()

    def waited(self, peer: Peer, request: Request, actor_id: str, key: int) -> None:
        self._host.waits.remove(actor_id, key)

    def _introduce(self, peer: Peer, record: Record) -> None:
        """The peer's handle may date from before an upgrade."""
        if record.upgraded and peer not in record.known_to:
            peer.tell("identity", record.spawn["identity"])
        record.known_to.add(peer)

    def _hosted(self, peer: Peer, actor_id: str) -> Record | None:
        record = self._host.registry.living.get(actor_id)
        return record if record and record.life.host is peer else None
