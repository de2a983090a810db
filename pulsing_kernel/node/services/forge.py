"""forge.runtime@1: tool workers, their schemas, policy and health. Tool calls bypass it."""

from dataclasses import dataclass
from typing import Any

import msgspec

from pulsing_kernel.node.core.context import Context
from pulsing_kernel.node.forges import Forges, Json
from pulsing_kernel.node.services.base import CoreService
from pulsing_kernel.protocol import forge
from pulsing_kernel.protocol.manifest import Body


@dataclass
class ForgeService(CoreService):
    manifest = forge.FORGE

    forges: Forges

    def on_list(self, body: Body, context: Context) -> Json:
        found = self.forges.open().items()
        return {
            "forges": [about | {"asking": self.forges.asking(name)} for name, (_, about) in found]
        }

    def on_events(self, body: forge.Since, context: Context) -> Json:
        self.forges.open()
        prefix = f"{body.forge}/" if body.forge else ""
        changed = [
            entry
            for ident, entry in self.forges.events.items()
            if entry.sequence > body.since and ident.startswith(prefix)
        ]
        chosen = [entry for entry in changed[: -body.limit] if entry.asking] + changed[
            -body.limit :
        ]
        return {"events": [msgspec.Raw(e.data) for e in chosen], "next": self.forges.sequence}

    def on_health(self, body: forge.OfForge, context: Context) -> Json:
        workers = self.forges.find(body.forge)[1]["workers"]
        failed = any(worker["state"] == "failed" for worker in workers)
        return {"status": "degraded" if failed else "healthy", "workers": workers}

    def on_policy_get(self, body: forge.OfForge, context: Context) -> Json:
        return {"policy": self.forges.find(body.forge)[1]["policy"]}

    def on_attend(self, body: forge.Attend, context: Context) -> Json:
        self.forges.attend(body.secs)
        return {}

    def on_approve(self, body: forge.Answer, context: Context) -> Json:
        self.forges.answer(body.id, body.allow, body.reason)
        return {}

    async def _pass_on(self, body: forge.OfForge, context: Context) -> Any:
        """To the process that has the Forge."""
        peer, about = self.forges.find(body.forge)
        return (await peer.ask("forge", about["id"], context.operation, msgspec.to_builtins(body)))[
            0
        ]

    on_schemas = on_policy_set = on_workers_start = on_workers_stop = _pass_on
