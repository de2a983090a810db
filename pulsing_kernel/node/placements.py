"""Where an actor runs. Each `live` runs one life, and returns when it is over."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from pulsing_kernel.node.output import Pipes, Relay
from pulsing_kernel.node.peers import Peer
from pulsing_kernel.node.processes import Process, Processes
from pulsing_kernel.node.registry import Ending, Life, Record
from pulsing_kernel.node.template import Recipe
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.protocol.frames import STACK_SIGNAL
from pulsing_kernel.sandbox import family
from pulsing_kernel.shm.counters import CELL
from pulsing_kernel.transport.link import socket_pair

_MEMORY_CHECK_SECONDS = 0.02


class InCaller:
    """In the process that spawned it."""

    async def live(self, record: Record, life: Life) -> None:
        if record.restarts:
            record.parent.tell("revive", record.id)
        await life.doomed.wait()


class InProcess:
    """In a worker of its own."""

    def __init__(
        self,
        key: str,
        processes: Processes,
        relay: Relay,
        attach: Callable[[socket.socket, int], Peer],
    ) -> None:
        self._key = key
        self._processes = processes
        self._relay = relay
        self._attach = attach
        self._own_pipes: set[Pipes] = set()
        # Past this many, workers share pipes, and their logs lack what C code writes.
        self._most_pipes = os.sysconf("SC_OPEN_MAX") // 10
        self._shared_pipes = Pipes(lambda stream, text: relay.add("", 0, stream, text))

    async def live(self, record: Record, life: Life) -> None:
        try:
            if process := await self._start(record, life):
                await self._wait(record, life, process)
        except OSError as error:
            life.doom(Ending(f"could not be started: {error}", True))
        finally:
            if life.pipes in self._own_pipes:
                self._own_pipes.remove(life.pipes)
                life.pipes.close()

    def catch_up(self) -> None:
        """Read what C code has written."""
        for pipes in (*self._own_pipes, self._shared_pipes):
            pipes.catch_up()

    async def _start(self, record: Record, life: Life) -> Process | None:
        def sink(stream: str, text: str) -> None:
            table = life.host.table if life.host else None
            record.log.add(text)
            self._relay.add(record.name, table.process[CELL] if table else 0, stream, text)

        spawn = record.spawn
        assert spawn["around"] is not None
        async with self._processes.turn:
            if life.doomed.is_set():
                return None
            life.pipes = self._shared_pipes
            if len(self._own_pipes) < self._most_pipes:
                self._own_pipes.add(pipes := Pipes(sink))
                life.pipes = pipes
            recipe = Recipe.for_actors(spawn["around"]["env"], spawn["around"]["preload"])
            process = life.process = await self._processes.start(recipe, *life.pipes.ends)
        if life.pipes in self._own_pipes:
            life.pipes.close_ends()
        _give_birth(self._key, record, self._attach(process.link, process.pid))
        if life.doomed.is_set():
            process.kill()
        return process

    async def _wait(self, record: Record, life: Life, process: Process) -> None:
        while (cap := record.options.memory) and not process.exited.done():
            if (used := sum(map(private_memory, family.tree(process.pid)))) > cap:
                amounts = f"{used / 1e6:,.0f} MB, over its memory cap of {cap / 1e6:,.0f} MB"
                life.doom(Ending(f"was killed for using {amounts}", True))
                process.kill()
            await asyncio.wait([process.exited], timeout=_MEMORY_CHECK_SECONDS)
        code = await process.exited
        assert life.host is not None
        life.host.catch_up()
        life.doom(Ending(family.describe_exit(code), code != 0))
        life.host.close()


class OnRay:
    """In a Ray actor. The process that spawned it starts that, and carries its link."""

    def __init__(self, key: str, attach: Callable[[socket.socket, int], Peer]) -> None:
        self._key = key
        self._attach = attach

    async def live(self, record: Record, life: Life) -> None:
        near, far = socket_pair()
        host, over = self._attach(near, record.parent.pid), asyncio.Event()

        def on_end(cause: str | ServiceError, _: object) -> None:
            host.catch_up()
            life.doom(Ending(cause if isinstance(cause, str) else "ended with its spawner", True))
            over.set()

        record.parent.link.ask(on_end, "live_on_ray", record.id, attached=[far])
        del far
        _give_birth(self._key, record, host)
        await life.doomed.wait()
        with suppress(TimeoutError):  # one that ended by itself is still closing its files
            await asyncio.wait_for(over.wait(), 1.0)
        host.close()


def _give_birth(key: str, record: Record, host: Peer) -> None:
    spawn, life = record.spawn, record.life
    life.host = host
    birth = key, spawn["birth"], spawn["around"], *spawn["parcels"]
    host.tell("birth", *birth, attached=record.regions)
    while life.callers:
        sock, data_only = life.callers.pop(0)
        host.tell("connect", record.id, data_only, attached=[sock])


def private_memory(pid: int) -> int:
    """Resident bytes, leaving out shared arrays and mapped files."""
    import psutil

    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - memory.shared)


async def stack_of(record: Record) -> str:
    """Ask the actor's process. If it holds the GIL, have it dump its stacks from a signal."""
    life = record.life
    if life.host is None:
        return f"{record.name} is {record.state}.\n"
    try:
        async with asyncio.timeout(0.5):
            return str((await life.host.ask("stack", record.id))[0])
    except TimeoutError:
        if life.process is None or life.pipes is None:
            return f"{record.name} lives in a process that is not answering.\n"
    dump: list[str] = []
    sink = life.pipes.sink
    life.pipes.sink = lambda stream, text: (
        dump.append(text) if stream == "stderr" else sink(stream, text)
    )
    try:
        life.process.signal(STACK_SIGNAL)
        await asyncio.sleep(0.1)
    finally:
        life.pipes.sink = sink
    main_thread = "".join(dump).strip().rpartition("\n\n")[2].splitlines()[1:]
    frames = [f"{line}\n" for line in reversed(main_thread) if "/pulsing_kernel/" not in line]
    return f"{record.name} holds the GIL, or is frozen:\n{''.join(frames[1:])}"
