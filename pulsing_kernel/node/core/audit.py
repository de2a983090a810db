"""Who asked for what, and how it went. Never a payload."""

import heapq
import time
from collections import deque
from typing import Any

from pulsing_kernel.node.core.context import Context

ENTRIES = 2000
_FIELDS = "timestamp", "principal", "request_id", "target", "operation", "outcome", "trace_id"


class Audit:
    """Changes, refusals and reads are each kept apart, so that a flood of one spares the others."""

    def __init__(self) -> None:
        self._changes, self._refusals, self._reads = (
            deque[tuple[Any, ...]](maxlen=ENTRIES) for _ in range(3)
        )

    def record(self, context: Context, outcome: str, change: bool) -> None:
        ring = self._refusals if outcome != "OK" else self._changes if change else self._reads
        who = context.caller.principal, context.request_id
        ring.append(
            (time.time(), *who, context.target, context.operation, outcome, context.trace_id)
        )

    def latest(self, limit: int, reads: bool) -> list[dict[str, Any]]:
        """Oldest first."""
        rings = self._changes, self._refusals, self._reads if reads else ()
        entries = list(heapq.merge(*rings, key=lambda entry: entry[0]))[-limit:]
        return [dict(zip(_FIELDS, (int(at * 1000), *rest), strict=True)) for at, *rest in entries]
