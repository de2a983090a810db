"""The adapter that serves an extension from an actor. Only JSON passes between them."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any

import msgspec

from pulsing_kernel.node import peers
from pulsing_kernel.node.core.context import Context
from pulsing_kernel.node.core.service import Health
from pulsing_kernel.node.output import Relay
from pulsing_kernel.node.services.vitals import TRIPPED, Vitals
from pulsing_kernel.node.supervisor import Supervisor
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.frames import CALL, CANCEL, INSPECT, PRINTED, RESULT, SERVICE_CELL
from pulsing_kernel.protocol.manifest import Manifest
from pulsing_kernel.protocol.records import Obituary
from pulsing_kernel.shm.counters import CELL, RUNNING
from pulsing_kernel.transport.channel import Channel
from pulsing_kernel.transport.link import socket_pair

_UNSTICK_SECONDS = 0.5


class ActorEndpoint:
    def __init__(
        self, supervisor: Supervisor, relay: Relay, manifest: Manifest, actor: str
    ) -> None:
        self._supervisor = supervisor
        self._relay = relay
        self._id = manifest.id
        self._record = supervisor.registry.find(actor)
        if not self._record.in_process:
            raise ServiceError(
                Code.INVALID_ARGUMENT, "only an actor in its own process can be mounted"
            )
        self._record.pinned = True
        self._channel: Channel | None = None
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[bytes]] = {}
        self._vitals = Vitals(self._ask_health)
        self._abandoned = False  # a request was cancelled, and nothing has been answered since

    async def start(self) -> None:
        # A named actor that was spawned again takes over the service.
        if self._record.wanted == "stop" and (
            heirs := self._supervisor.registry.named(self._record.name)
        ):
            self._record = heirs[-1]
        if obituary := await self._supervisor.until_ready(self._record):
            raise ServiceError(Code.UNAVAILABLE, f"its actor {obituary['cause']}")
        near, far = socket_pair()
        channel = Channel(near, self._on_frame, self._disconnect, peers.when_writable)
        self._channel, self._vitals.timeouts = channel, 0
        peers.watch(channel)

        def on_death(_: Obituary) -> None:
            if self._channel is channel:
                self._disconnect()

        self._supervisor.connect(self._record.id, far, on_death, data_only=True)
        self._vitals.probe = probe = self._ask_health()
        await asyncio.wait([probe])

    async def stop(self) -> None:
        """The actor lives on, unless it is stuck in a request that was cancelled."""
        if self._abandoned:
            await asyncio.sleep(_UNSTICK_SECONDS)
        stuck = self._abandoned and self._is_serving()
        self._abandoned = False
        self._disconnect()
        if stuck:
            cause = f"was restarted because it was stuck in a request to {self._id}"
            self._relay.note(f"Actor {self._record.name!r} {cause}.")
            await self._supervisor.restart(self._record, 0, cause)

    async def health(self) -> Health:
        if self._channel is None:
            return Health("unhealthy", "its actor has ended")
        return await self._vitals.health(ask=not self._pending)  # a probe would only queue

    async def handle(self, operation: str, body: Any, context: Context) -> msgspec.Raw:
        if self._vitals.tripped:
            raise ServiceError(Code.UNAVAILABLE, f"{self._id}: {TRIPPED.detail}")
        ident, answer = self._send(CALL, operation, body, context.describe())
        try:
            reply = await answer
        except asyncio.CancelledError as cancellation:
            # A caller in a hurry must not be able to trip the breaker for everyone.
            self._vitals.timeouts += cancellation.args == ("deadline",) and not context.hurried
            self._abandoned = True
            if self._pending.pop(ident, None) and self._channel:
                self._channel.send(CANCEL, ident, 0, b"")
            raise
        except ServiceError as error:
            if error.code == Code.INTERNAL:
                report = (
                    f"{self._id} {operation} failed in trace {context.trace_id}:\n{error.message}"
                )
                self._record.log.add(report)
                self._relay.note(report.rstrip())
            raise
        return msgspec.Raw(reply)

    def _ask_health(self) -> asyncio.Future[bytes]:
        return self._send(INSPECT, "health", {}, None)[1]

    def _is_serving(self) -> bool:
        """Whether the actor is in one of this service's requests, not in a call of the user's."""
        life = self._record.life
        table = life.host.table if life.host else None
        return bool(
            table and life.counts and life.counts[RUNNING] and table.process[CELL] == SERVICE_CELL
        )

    def _send(self, kind: int, *request: object) -> tuple[int, asyncio.Future[bytes]]:
        ident = next(self._ids)
        if not self._channel or not self._channel.send(
            kind, ident, SERVICE_CELL, msgspec.json.encode(request)
        ):
            raise ServiceError(Code.UNAVAILABLE, f"the actor behind {self._id} has ended")
        answer = self._pending[ident] = asyncio.Future[bytes]()
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        return ident, answer

    def _on_frame(self, kind: int, ident: int, _: int, body: bytes, fds: Sequence[int]) -> None:
        answer = self._pending.pop(ident, None)
        if answer is None or answer.done():
            return
        if self._vitals.probe is None or answer is not self._vitals.probe:
            self._vitals.timeouts, self._abandoned = 0, False
        if kind & ~PRINTED == RESULT:
            answer.set_result(body)
        else:
            answer.set_exception(ServiceError(*msgspec.json.decode(body)))

    def _disconnect(self) -> None:
        channel, self._channel, self._vitals.probe = self._channel, None, None
        if channel is not None:
            peers.unwatch(channel)
            channel.close()
        while self._pending:
            if not (answer := self._pending.popitem()[1]).done():
                answer.set_exception(
                    ServiceError(Code.UNAVAILABLE, f"the actor behind {self._id} ended")
                )
