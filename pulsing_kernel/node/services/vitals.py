"""How an endpoint's health is judged, whether it is an actor or a sandboxed process."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from pulsing_kernel.node.core.service import Health
from pulsing_kernel.protocol.errors import ServiceError

BREAKER_TIMEOUTS = 3  # in a row
TRIPPED = Health("unhealthy", f"its breaker is open after {BREAKER_TIMEOUTS} timeouts in a row")
_PROBE_SECONDS = 0.5


class Vitals:
    """A breaker on timeouts, and one probe at a time. `ask` sends a probe."""

    def __init__(self, ask: Callable[[], asyncio.Future[Any]]) -> None:
        self.timeouts = 0
        self.probe: asyncio.Future[Any] | None = None
        self._ask = ask

    @property
    def tripped(self) -> bool:
        return self.timeouts >= BREAKER_TIMEOUTS

    async def health(self, ask: bool, patience: float | None = _PROBE_SECONDS) -> Health:
        """Without `ask`, only the breaker and a probe that is already under way count."""
        if self.tripped:
            return TRIPPED
        if self.probe is None:
            if not ask:
                return Health("degraded", "a request timed out") if self.timeouts else Health()
            self.probe = self._ask()
        probe = self.probe
        await asyncio.wait([probe], timeout=patience)
        if not probe.done():
            return Health("degraded", "it is busy")
        self.probe = None
        if isinstance(error := probe.exception(), ServiceError):
            return Health("unhealthy", last_line(error))
        return judge(probe.result())


def last_line(error: ServiceError) -> str:
    return error.message.strip().rpartition("\n")[2][:1000]


def judge(verdict: object) -> Health:
    """What the result of a `health()` hook means, as a value or as its JSON."""
    verdict = msgspec.json.decode(verdict) if isinstance(verdict, bytes) else verdict
    if verdict is False or verdict in ("degraded", "unhealthy"):
        return Health(str(verdict or "unhealthy"), "its health() says so")
    return Health()
