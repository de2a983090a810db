"""Starts, restarts and stops actors, wherever they run."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, Protocol

from pulsing_kernel.node.output import Relay
from pulsing_kernel.node.peers import Peer
from pulsing_kernel.node.registry import Ending, Life, Record, Registry
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.records import Obituary
from pulsing_kernel.transport.link import Descriptor

_KILL_SECONDS = 1.0  # for an interrupted call to end
_ON_STOP_SECONDS = 30.0
_LONGEST_BACKOFF = 30.0
_LOG_LINES = 20


class Placement(Protocol):
    def live(self, record: Record, life: Life) -> Coroutine[Any, Any, None]: ...


class Supervisor:
    def __init__(
        self,
        registry: Registry,
        placements: Mapping[str, Placement],
        relay: Relay,
        on_life_over: Callable[[Record], None],
    ) -> None:
        self.registry = registry
        self._placements = placements
        self._relay = relay
        self._on_life_over = on_life_over
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, record: Record) -> None:
        self.registry.add(record)
        task = asyncio.create_task(self._supervise(record))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def connect(
        self,
        actor_id: str,
        sock: Descriptor | None,
        mourner: Callable[[Obituary], object],
        data_only: bool = False,
    ) -> None:
        """Hand a caller's socket to the actor. `mourner` is told when that life is over."""
        record = self.registry.get(actor_id)
        if record is None or record.gone.is_set():
            unknown = Obituary(cause="has ended", logs="", final=True, error=None)
            mourner(record.obituary if record and record.obituary else unknown)
            return
        life = record.life
        life.mourners.append(mourner)
        if sock is not None and life.host is not None:
            life.host.tell("connect", actor_id, data_only, attached=[sock])
        elif sock is not None:
            life.callers.append((sock, data_only))

    async def until_ready(self, record: Record) -> Obituary | None:
        """None once the actor is running, or how it ended."""
        while not record.gone.is_set():
            life = record.life
            await life.ready.wait()
            if not life.over.is_set():
                return None
        return record.obituary

    def stop(self, record: Record, grace: float, cause: str = "was stopped") -> None:
        """Let calls finish for `grace` seconds, then interrupt them, then kill."""
        if not record.gone.is_set():
            record.wanted = "stop"
            self._end_life(record, grace, cause)

    async def stop_all(self, records: list[Record], grace: float, cause: str) -> None:
        for record in records:
            self.stop(record, grace, cause)
        for record in records:
            await record.gone.wait()

    async def restart(self, record: Record, grace: float, cause: str = "was restarted") -> None:
        if record.wanted == "stop":
            raise ServiceError(Code.CONFLICT, f"actor {record.name!r} is stopping")
        record.wanted, life = "restart", record.life
        self._end_life(record, grace, cause)
        await life.over.wait()
        if obituary := await self.until_ready(record):
            raise ServiceError(Code.UNAVAILABLE, f"actor {record.name!r} {obituary['cause']}")

    def on_ready(self, record: Record, slot: int) -> None:
        life = record.life
        if life.host and life.host.table:
            life.counts = life.host.table.slot(slot)
        if life.ending is not None:
            return
        record.state = "running"
        life.ready.set()
        rivals = self.registry.named(record.name)
        for older in rivals[: rivals.index(record)]:
            self.stop(older, _KILL_SECONDS, "was replaced by a new actor of the same name")

    def on_winding_down(self, record: Record) -> None:
        self._kill_in(record.life, _ON_STOP_SECONDS, sooner_only=False)

    def on_ended(self, record: Record, ending: Ending) -> None:
        """The actor's own word that its code has finished. A process has yet to exit."""
        record.life.doom(ending)
        self._kill_in(record.life, 2 * _KILL_SECONDS)

    def on_peer_end(self, peer: Peer) -> None:
        """What a process spawned ends with it, unless others know of it."""
        for record in list(self.registry.living.values()):
            if record.life.host is peer and record.in_process:
                self._kill_in(record.life, 2 * _KILL_SECONDS)
            elif record.parent is peer and not record.in_process:
                record.wanted = "stop"
                record.life.doom(Ending("ended with the process that it lived in", False))
            elif record.parent is peer and not record.pinned:
                self.stop(record, _KILL_SECONDS, "ended with the process that spawned it")

    def _end_life(self, record: Record, grace: float, cause: str) -> None:
        life = record.life
        life.ending = life.ending or Ending(cause, False)
        if life.host is None or record.state == "restarting":
            life.doomed.set()
            return
        record.state = "stopping"
        life.host.tell("stop", record.id, grace)
        self._kill_in(life, grace + _KILL_SECONDS)

    def _kill_in(self, life: Life, seconds: float, sooner_only: bool = True) -> None:
        loop = asyncio.get_running_loop()
        if life.killer is not None:
            if sooner_only and life.killer.when() < loop.time() + seconds:
                return
            life.killer.cancel()
        life.killer = loop.call_later(
            seconds, life.process.kill if life.process else life.doomed.set
        )

    async def _supervise(self, record: Record) -> None:
        delay: float | None = 0.0
        while delay is not None:
            life = record.life
            if delay:
                with suppress(TimeoutError):
                    await asyncio.wait_for(life.doomed.wait(), delay)
            if not life.doomed.is_set():
                if record.state == "restarting":
                    record.state, life.began = "starting", time.monotonic()
                await self._placements[record.options.placement].live(record, life)
            delay = self._restart_delay(record)
            self._conclude(record, delay)

    def _restart_delay(self, record: Record) -> float | None:
        """None if the actor is not to be restarted."""
        options, ending = record.options, record.life.ending
        if record.wanted != "run":
            return 0.0 if record.wanted == "restart" else None
        never_worked = not record.restarts and ending is not None and ending.error is not None
        failed = ending is None or ending.failed
        if options.restart == "never" or (options.restart == "on-failure" and not failed):
            return None
        if never_worked or record.failures >= options.max_restarts:
            return None
        record.failures += 1
        return min(options.backoff * 2.0 ** min(record.failures - 1, 30), _LONGEST_BACKOFF)

    def _conclude(self, record: Record, delay: float | None) -> None:
        life, final = record.life, delay is None
        cause, failed, error = life.ending or Ending("has ended", True)
        if life.killer is not None:
            life.killer.cancel()
        self._on_life_over(record)
        if record.wanted == "run":
            self._report(record, cause, delay)
        logs = record.log.tail(_LOG_LINES).rstrip()[-4000:] if failed else ""
        record.obituary = obituary = Obituary(cause=cause, logs=logs, final=final, error=error)
        if final:
            record.state = "failed" if failed else "stopped"
            self.registry.bury(record)
            record.gone.set()
            for peer, watcher in record.monitors:
                peer.tell("down", watcher, record.spawn["identity"], cause)
        else:
            record.state, record.wanted = "restarting", "run"
            record.restarts += 1
            record.life = record.new_life()
        if not record.in_process:
            record.parent.tell(f"retire_{record.options.placement}", record.id, obituary)
        life.callers.clear()
        while life.mourners:
            life.mourners.pop()(obituary)
        life.over.set()
        life.ready.set()

    def _report(self, record: Record, cause: str, delay: float | None) -> None:
        limit = record.options.max_restarts
        if delay is not None:
            sequel = f" Restart {record.failures} of {limit} follows; its state is lost."
        elif record.failures and record.failures >= limit:
            sequel = f" It has used its {limit} restarts."
        else:
            sequel = ""
        self._relay.note(f"Actor {record.name!r} {cause.rstrip('.')}.{sequel}")
