"""The host: the only owner of the node's resources. It hands each service what it declared."""

import asyncio
import gc
import os
import signal
import socket
import time
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pulsing_kernel.node.actor_types import ActorTypes
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.core.gateway import Gateway
from pulsing_kernel.node.core.root import Root
from pulsing_kernel.node.core.service import State
from pulsing_kernel.node.deadlocks import Waits
from pulsing_kernel.node.link_requests import LinkRequests
from pulsing_kernel.node.memory import Memory
from pulsing_kernel.node.metrics import Metrics
from pulsing_kernel.node.output import Relay
from pulsing_kernel.node.ownership import Ownership
from pulsing_kernel.node.peers import Peer, Peers
from pulsing_kernel.node.placements import InCaller, InProcess, OnRay
from pulsing_kernel.node.processes import Processes
from pulsing_kernel.node.registry import Record, Registry
from pulsing_kernel.node.sandboxes import Sandboxes
from pulsing_kernel.node.services.actors import Actors
from pulsing_kernel.node.services.endpoint import ActorEndpoint
from pulsing_kernel.node.services.extensions import Extensions
from pulsing_kernel.node.services.metrics import MetricsService
from pulsing_kernel.node.services.runtime import Node, Runtime
from pulsing_kernel.node.services.shm import Shm
from pulsing_kernel.node.supervisor import Placement, Supervisor
from pulsing_kernel.node.template import Template
from pulsing_kernel.protocol.addresses import control_address
from pulsing_kernel.protocol.settings import shm_quota
from pulsing_kernel.shm.linux import raise_descriptor_limit
from pulsing_kernel.transport.channel import peer_of

if TYPE_CHECKING:
    from pulsing_kernel.node.forges import Forges

TICK_SECONDS = 1.0  # between health checks, and between samples of the metrics


class ActorSystem:
    def __init__(self, node_id: str, key: str, listener: socket.socket, template: Template) -> None:
        raise_descriptor_limit()
        self._began = time.monotonic()
        self._address = control_address(key, node_id)
        self._listener = listener
        self._shutdown = asyncio.Event()
        self._drained = asyncio.Event()
        self._link_requests = LinkRequests(self).table()
        self.peers = Peers()
        self.directory = Directory()
        self.root = Root(self.directory)
        self.gateway = Gateway(self.root)
        self.registry = Registry()
        self.relay = Relay()
        self.waits = Waits()
        self.memory = Memory(shm_quota())
        self.metrics = Metrics(self.registry, self.peers, self.directory, self._uptime)
        self.types = ActorTypes(node_id, self.registry)
        self.processes = Processes(template)
        self.sandboxes = Sandboxes(self.processes, self.root)
        self.in_process = InProcess(key, self.processes, self.relay, self._attach)
        placements: dict[str, Placement] = {
            "process": self.in_process,
            "kernel": InCaller(),
            "ray": OnRay(key, self._attach),
        }
        self.supervisor = Supervisor(self.registry, placements, self.relay, self._on_life_over)
        self.ownership = Ownership(self.supervisor, self.memory, self.relay, self.shut_down)

        node = Node(
            node_id, self._address, self._uptime, self._count, self.ownership.describe, self._drain
        )
        capabilities: dict[str, Any] = {
            "node": node,
            "directory": self.directory,
            "operations": self.root.operations,
            "audit": self.root.audit,
            "access": self.gateway,
            "endpoints": partial(ActorEndpoint, self.supervisor, self.relay),
            "actors": self.supervisor,
            "types": self.types,
            "peers": self.peers,
            "metrics": self.metrics,
            "memory": self.memory,
            "sandboxes": self.sandboxes,
            "notes": self.relay.note,
            "departures": self.ownership.departures,
        }
        for service in (Runtime, Actors, MetricsService, Shm, Extensions):
            granted = {name: capabilities[name] for name in service.manifest.capabilities}
            self.directory.register(service.manifest, service(**granted))

    @cached_property
    def forges(self) -> Forges:
        """forge.runtime@1 is optional: it enters the directory with the first Forge."""
        from pulsing_kernel.node.forges import Forges
        from pulsing_kernel.node.services.forge import ForgeService

        forges = Forges(lambda it: self.directory.add(ForgeService.manifest, ForgeService(it)))
        if self.ownership.describe().get("kind") == "kernel":
            forges.attend(2.0)  # a view that is open needs a moment to notice the service
        return forges

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self.shut_down)
        try:
            await self.directory.boot()
            self.gateway.publish(self._address)
            self._listener.setblocking(False)
            loop.add_reader(self._listener, self._accept)
            gc.freeze()
            gc.set_threshold(500, 5, 5)  # by default, thousands of ended actors' records pile up
            self._tick()
            await self._shutdown.wait()
            await self._stop_work()
            await self.directory.shut_down()
        finally:
            self.processes.kill_everything()
            self.gateway.close()

    def shut_down(self) -> None:
        if not self._shutdown.is_set():
            self._shutdown.set()
            self.directory.move(State.DRAINING)
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()  # the next kernel must start a node of its own

    async def _drain(self) -> None:
        self.shut_down()
        await self._drained.wait()

    async def _stop_work(self) -> None:
        """Extensions go before the actors behind them, while the core services still answer."""
        for service in reversed(list(self.directory.services.values())):
            if service.manifest.kind == "extension":
                await self.directory.remove(service, 1.0)
        await self.supervisor.stop_all(
            list(self.registry.living.values()), 1.0, "ended with its node"
        )
        await self.sandboxes.stop()
        self.relay.flush()
        self._drained.set()
        if self.relay.owner is not None:
            self.relay.owner.link.channel.wait_flushed(2.0)

    def _tick(self) -> None:
        if self.directory.state == State.FAILED:
            return self.shut_down()
        self.directory.check_health()
        self.metrics.sample()
        asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        return None

    def _accept(self) -> None:
        sock, _ = self._listener.accept()
        pid, uid = peer_of(sock)
        if uid == os.getuid():
            self._attach(sock, pid)
        else:
            sock.close()

    def _attach(self, sock: socket.socket, pid: int) -> Peer:
        peer = Peer(sock, pid, self._link_requests, self._on_peer_end)
        self.peers.add(peer)
        return peer

    def _on_peer_end(self, peer: Peer) -> None:
        self.peers.remove(peer)
        self.types.forget(peer)
        for part in (self.metrics, self.memory, self.ownership, self.supervisor):
            part.on_peer_end(peer)
        if "forges" in vars(self):
            self.forges.on_peer_end(peer)

    def _on_life_over(self, record: Record) -> None:
        self.metrics.on_life_over(record)
        self.waits.remove(record.id)

    def _uptime(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def _count(self) -> int:
        return self.registry.created - self.registry.stopped
