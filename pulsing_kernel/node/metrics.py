"""The metrics store. It reads the counters that processes keep in shared memory."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.peers import Peer
from pulsing_kernel.node.placements import private_memory
from pulsing_kernel.node.registry import Life, Record, Registry
from pulsing_kernel.sandbox.family import cpu_seconds
from pulsing_kernel.shm import counters
from pulsing_kernel.shm.counters import CALLS, ERRORS, ITEMS, QUEUED, RUNNING

HISTORY_SECONDS = 600
_OF_ACTOR = {"calls": CALLS, "errors": ERRORS, "items": ITEMS}
_OF_PROCESS = {
    "zero_copy_bytes": counters.ZERO_COPY_BYTES,
    "copied_bytes": counters.COPIED_BYTES,
    "fallbacks": counters.FALLBACKS,
    "network_bytes": counters.NETWORK_BYTES,
}
_NO_COUNTS = [0] * counters.HISTOGRAM
_NO_PAST: Counter[str] = Counter()


class Metrics:
    def __init__(
        self,
        registry: Registry,
        peers: Iterable[Peer],
        directory: Directory,
        uptime: Callable[[], float],
    ) -> None:
        self.history: deque[dict[str, Any]] = deque(maxlen=HISTORY_SECONDS)
        self._registry = registry
        self._peers = peers
        self._directory = directory
        self._uptime = uptime
        self._past: Counter[str] = Counter()  # of actors and processes that have ended
        self._past_lives: WeakKeyDictionary[Record, Counter[str]] = WeakKeyDictionary()
        self._gauges: WeakKeyDictionary[Life, _Gauge] = WeakKeyDictionary()

    def on_life_over(self, record: Record) -> None:
        figures: dict[str, Any] = _read(record.life.counts, _OF_ACTOR)
        if record.life.counts:
            figures["busy_secs"] = counters.busy_seconds(record.life.counts.tolist())
        record.life.counts = None
        self._past.update(figures)
        self._past_lives.setdefault(record, Counter()).update(figures)

    def on_peer_end(self, peer: Peer) -> None:
        self._past.update(_read(peer.table.process if peer.table else None, _OF_PROCESS))
        peer.table = None

    def sample(self) -> None:
        self.history.append({"timestamp": int(time.time() * 1000), **self.totals()})

    def totals(self) -> dict[str, Any]:
        """Apart from `actors_count`, none of these ever falls."""
        registry = self._registry
        slots = [record.life.counts for record in registry.living.values() if record.life.counts]
        tables = [peer.table.process for peer in self._peers if peer.table]
        sums = {name: sum(slot[index] for slot in slots) for name, index in _OF_ACTOR.items()}
        sums |= {name: sum(table[index] for table in tables) for name, index in _OF_PROCESS.items()}
        total = {name: value + self._past[name] for name, value in sums.items()}
        return {
            "actors_count": registry.created - registry.stopped,
            "actors_created": registry.created,
            "actors_stopped": registry.stopped,
            "messages_total": total.pop("calls") + total.pop("items"),
            "errors_total": total.pop("errors"),
            "uptime_secs": self._uptime(),
            **total,
        }

    def actors(self) -> list[dict[str, Any]]:
        return [self._figures(record) for record in self._registry.visible()]

    def services(self) -> list[dict[str, Any]]:
        return [
            {**service.describe(), "requests": service.requests, "refusals": service.refusals}
            for service in self._directory.services.values()
        ]

    def _figures(self, record: Record) -> dict[str, Any]:
        life, past = record.life, self._past_lives.get(record, _NO_PAST)
        counts = life.counts or _NO_COUNTS
        gauge = self._gauges.get(life) or self._gauges.setdefault(life, _Gauge(life))
        gauge.look(life)
        return {
            "name": record.name,
            "actor_id": record.id,
            "calls": counts[CALLS] + past["calls"],
            "errors": counts[ERRORS] + past["errors"],
            "busy_secs": (gauge.busy_secs if life.counts else 0) + past["busy_secs"],
            "latency_p50_secs": gauge.quantiles[0],
            "latency_p90_secs": gauge.quantiles[1],
            "latency_p99_secs": gauge.quantiles[2],
            "queue_depth": counts[QUEUED],
            "running": counts[RUNNING],
            "cpu_percent": gauge.cpu_percent,
            "memory_bytes": gauge.memory_bytes,
            "restarts": record.restarts,
        }


class _Gauge:
    """The figures of one life that take time to work out. An idle actor's are not taken again."""

    def __init__(self, life: Life) -> None:
        self.quantiles: list[float | None] = [None] * 3
        self.busy_secs = 0.0
        self.cpu_percent: float | None = None
        self.memory_bytes: int | None = None
        self._calls = 0
        self._spent = 0.0
        self._mark = life.began, 0.0  # a time, and the CPU seconds spent by then

    def look(self, life: Life) -> None:
        if life.counts and life.counts[CALLS] != self._calls:
            counts = life.counts.tolist()
            self.quantiles = [counters.quantile(counts, q) for q in (0.5, 0.9, 0.99)]
            self.busy_secs = counters.busy_seconds(counts)
            self._calls = sum(counts[counters.HISTOGRAM :])  # a call is counted before its time is
        if life.process is None:
            return
        try:
            now, spent = time.monotonic(), cpu_seconds(life.process.pid)
        except OSError:  # it has just ended
            return
        if spent != self._spent:
            self._spent, self.memory_bytes = spent, private_memory(life.process.pid)
        then, spent_then = self._mark
        if now - then > 0.2:  # far enough back to be measured
            self.cpu_percent = round(100 * (spent - spent_then) / (now - then), 1)
            self._mark = now, spent
        self.cpu_percent = self.cpu_percent or 0.0


def _read(slot: memoryview | None, fields: dict[str, int]) -> dict[str, int]:
    return {name: slot[index] for name, index in fields.items()} if slot else {}
