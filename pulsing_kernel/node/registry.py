"""What the node knows about each actor, and how one is found."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakSet

from pulsing_kernel.node.output import Log, Pipes
from pulsing_kernel.node.peers import Peer
from pulsing_kernel.node.processes import Process
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.protocol.records import Identity, Obituary, Options, Spawn
from pulsing_kernel.transport.link import Descriptor

_REMEMBERED = 200  # ended actors
_REMEMBERED_LOG = 1 << 20


class Ending(NamedTuple):
    cause: str
    failed: bool
    error: bytes | None = None


class Life:
    """One run of an actor. A restart makes a new one."""

    def __init__(self, host: Peer | None) -> None:
        self.host = host
        self.process: Process | None = None
        self.elsewhere: tuple[str, int] | None = None  # on another machine: its address and the pid
        self.pipes: Pipes | None = None
        self.counts: memoryview | None = None
        self.began = time.monotonic()
        self.callers: list[tuple[Descriptor, bool]] = []  # sockets that wait for the process
        self.mourners: list[Callable[[Obituary], object]] = []
        self.ending: Ending | None = None  # the first reason that anyone gave
        self.killer: asyncio.TimerHandle | None = None
        self.ready = asyncio.Event()  # or over
        self.doomed = asyncio.Event()
        self.over = asyncio.Event()

    def doom(self, ending: Ending) -> None:
        self.ending = self.ending or ending
        self.doomed.set()


class Record:
    def __init__(self, spawn: Spawn, regions: list[Descriptor], parent: Peer) -> None:
        self.spawn = spawn
        self.regions = regions  # of the class and arguments, kept for restarts
        self.parent = parent
        self.id = spawn["identity"]["id"]
        self.name = spawn["identity"]["name"]
        self.options = Options(*spawn["options"])  # type: ignore[arg-type]
        self.hidden = self.name.startswith("system/")
        self.pinned = spawn["named"]  # it outlives its handle
        self.state = "starting"
        self.wanted = "run"  # or "restart", or "stop"
        self.restarts = 0
        self.failures = 0
        self.obituary: Obituary | None = None  # of the latest life that ended
        self.monitors: list[tuple[Peer, str]] = []
        self.known_to = WeakSet([parent])  # processes with a handle
        self.upgraded = False
        self._next_fingerprint = spawn["fingerprint"]
        self.log = Log()
        self.life = self.new_life()
        self.gone = asyncio.Event()

    @property
    def in_process(self) -> bool:
        return self.options.placement == "process"

    def new_life(self) -> Life:
        self.spawn["fingerprint"] = self._next_fingerprint
        return Life(self.parent if self.options.placement == "kernel" else None)

    def upgrade(
        self,
        identity: Identity,
        regions: list[Descriptor],
        code: bytes,
        traits: Any,
        fingerprint: dict[str, str],
    ) -> None:
        """Keep the new class, which is what a restart will construct."""
        spawn, self.upgraded = self.spawn, True
        spawn["identity"] = identity
        spawn["birth"].update(traits)
        given = {
            k: v for k, v in spawn["fingerprint"].items() if k.startswith(("argument", "option"))
        }
        self._next_fingerprint = given | fingerprint
        if spawn["parcels"]:
            self.regions[: spawn["parcels"][0][1]] = regions
            spawn["parcels"][0] = code, len(regions)

    def describe(self) -> dict[str, Any]:
        life, ended = self.life, self.gone.is_set()
        is_local = life.host and self.options.placement != "ray"
        machine, pid = life.elsewhere or (None, life.host.pid if life.host and is_local else None)
        return {
            "name": self.name,
            "actor_id": self.id,
            "actor_type": self.spawn["identity"]["type"],
            "state": self.state,
            "pid": pid,
            "host": machine,
            "uptime_secs": 0.0 if ended else round(time.monotonic() - life.began, 3),
            "placement": self.options.placement,
            "named": self.spawn["named"],
            "keep": self.options.keep,
            "restart": self.options.restart,
            "restarts": self.restarts,
            "parent_pid": self.parent.pid,
            "cause": self.obituary["cause"] if self.obituary else None,
        }


class Registry:
    def __init__(self) -> None:
        self.living: dict[str, Record] = {}
        self.ended: dict[str, Record] = {}
        self.created = 0
        self.stopped = 0
        # Oldest first. There are several while one replaces another.
        self._by_name: dict[str, list[Record]] = {}

    def add(self, record: Record) -> None:
        self.living[record.id] = record
        self._by_name.setdefault(record.name, []).append(record)
        self.created += not record.hidden

    def bury(self, record: Record) -> None:
        del self.living[record.id]
        self._by_name[record.name].remove(record)
        if not self._by_name[record.name]:
            del self._by_name[record.name]
        record.regions, record.spawn["parcels"], record.spawn["around"] = [], [], None
        record.log.shrink(_REMEMBERED_LOG)
        self.stopped += not record.hidden
        self.ended[record.id] = record
        if len(self.ended) > _REMEMBERED:
            del self.ended[next(iter(self.ended))]

    def visible(self) -> list[Record]:
        return [record for record in self.living.values() if not record.hidden]

    def named(self, name: str) -> list[Record]:
        """Those with this name that are not on their way out, oldest first."""
        return [record for record in self._by_name.get(name, ()) if record.wanted != "stop"]

    def get(self, actor_id: str) -> Record | None:
        return self.living.get(actor_id) or self.ended.get(actor_id)

    def find(self, name: str, *, ended: bool = False) -> Record:
        """By name or id. While one actor replaces another, a name means the newer."""
        if name.startswith("system/"):
            raise ServiceError(Code.PERMISSION_DENIED, f"{name!r} is reserved for the system")
        if found := self.named(name) or self._by_name.get(name):
            return found[-1]
        past = [record for record in self.ended.values() if name in (record.name, record.id)]
        if record := self.living.get(name) or (past[-1] if past and ended else None):
            return record
        if past and past[-1].obituary:
            raise ServiceError(Code.NOT_FOUND, f"actor {name!r} {past[-1].obituary['cause']}")
        guess = nearest(name, [record.name for record in self.visible()])
        raise ServiceError(Code.NOT_FOUND, f"no actor is named {name!r}.{guess}")
