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
from pulsing_kernel.shm import counters
from pulsing_kernel.shm.counters import CALLS, ERRORS, ITEMS, QUEUED, RUNNING

HISTORY_SECONDS = 600
_OF_ACTOR = {"calls": CALLS, "errors": ERRORS, "items": ITEMS}
_OF_PROCESS = {
    "zero_copy_bytes": counters.ZERO_COPY_BYTES,
    "copied_bytes": counters.COPIED_BYTES,
    "fallbacks": counters.FALLBACKS,
}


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
        self._cpu: WeakKeyDictionary[Life, tuple[float, float, float]] = WeakKeyDictionary()

    def on_life_over(self, record: Record) -> None:
        figures = _read(record.life.counts, _OF_ACTOR)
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
        life, past = record.life, self._past_lives.get(record, Counter())
        counts = life.counts.tolist() if life.counts else [0] * counters.HISTOGRAM
        p50, p90, p99 = (
            counters.quantile(counts, q) if counts[CALLS] else None for q in (0.5, 0.9, 0.99)
        )
        return {
            "name": record.name,
            "actor_id": record.id,
            "calls": counts[CALLS] + past["calls"],
            "errors": counts[ERRORS] + past["errors"],
            "latency_p50_secs": p50,
            "latency_p90_secs": p90,
            "latency_p99_secs": p99,
            "queue_depth": counts[QUEUED],
            "running": counts[RUNNING],
            "cpu_percent": self._cpu_percent(life, life.process.pid) if life.process else None,
            "memory_bytes": private_memory(life.process.pid) if life.process else None,
            "restarts": record.restarts,
        }

    def _cpu_percent(self, life: Life, pid: int) -> float:
        """Since the previous look that lies far enough back to be measured."""
        import psutil

        then, spent_then, percent = self._cpu.get(life, (life.began, 0.0, 0.0))
        if (now := time.monotonic()) - then > 0.2:
            try:
                spent = sum(psutil.Process(pid).cpu_times()[:2])
            except psutil.Error:
                return 0.0
            percent = round(100 * (spent - spent_then) / (now - then), 1)
            self._cpu[life] = now, spent, percent
        return percent


def _read(slot: memoryview | None, fields: dict[str, int]) -> dict[str, int]:
    return {name: slot[index] for name, index in fields.items()} if slot else {}
