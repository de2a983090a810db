"""metrics@1: figures about actors, services and the transport."""

from dataclasses import dataclass
from typing import Any

from pulsing_kernel.node.core.context import Context
from pulsing_kernel.node.metrics import Metrics
from pulsing_kernel.node.services.base import CoreService
from pulsing_kernel.protocol import core
from pulsing_kernel.protocol.manifest import Body

Json = dict[str, Any]


@dataclass
class MetricsService(CoreService):
    manifest = core.METRICS

    metrics: Metrics

    def on_snapshot(self, body: Body, context: Context) -> Json:
        return {**self.metrics.totals(), "actors": self.metrics.actors()}

    def on_recent(self, body: core.Latest, context: Context) -> Json:
        return {"samples": list(self.metrics.history)[-body.limit :]}

    def on_service_health(self, body: Body, context: Context) -> Json:
        return {"services": self.metrics.services()}

    def on_transport(self, body: Body, context: Context) -> Json:
        totals = self.metrics.totals()
        names = "zero_copy_bytes", "copied_bytes", "fallbacks", "network_bytes"
        figures = {name: totals[name] for name in names}
        return {"messages": totals["messages_total"], **figures}
