"""shm@1: regions and leases, for local callers."""

import os
from dataclasses import dataclass
from typing import Any

from pulsing_kernel.node import memory as manager
from pulsing_kernel.node.core.context import Context
from pulsing_kernel.node.core.service import Health
from pulsing_kernel.node.services.base import CoreService
from pulsing_kernel.protocol import core
from pulsing_kernel.protocol.manifest import Body

Json = dict[str, Any]
BACKEND = "memfd"


@dataclass
class Shm(CoreService):
    manifest = core.SHM

    memory: manager.Memory

    async def stop(self) -> None:
        self.memory.clear(kept_too=True)

    async def health(self) -> Health:
        self.memory.reclaim()
        return Health()

    def on_stats(self, body: Body, context: Context) -> Json:
        self.memory.reclaim()
        regions = self.memory.regions.values()
        published = {r for bundle in self.memory.published.values() for r in bundle.regions}
        return {
            "backend": BACKEND,
            "regions": len(regions),
            "published_regions": len(published),
            "active_leases": len(self.memory.leases) + sum(len(r.holders) for r in regions),
            "bytes": sum(region.size for region in regions),
        }

    def on_list(self, body: Body, context: Context) -> Json:
        self.memory.reclaim()
        rows: dict[int, Json] = {
            region.id: {
                "region": region.id,
                "bytes": region.size,
                "arrays": [{"shape": shape, "dtype": dtype} for shape, dtype in region.arrays],
                "names": {},
                "holders": sorted(peer.pid for peer in region.holders),
                "descriptors": 0,
            }
            for region in self.memory.regions.values()
        }
        for name, bundle in self.memory.published.items():
            for region in bundle.regions:
                rows[region.id]["names"][name] = bundle.generation
        for lease in self.memory.leases.values():
            for region in lease.bundle.regions:
                rows[region.id]["descriptors"] += 1
        return {"regions": list(rows.values())}

    def on_capabilities(self, body: Body, context: Context) -> Json:
        limits = {"max_leases": manager.MOST_LEASES, "max_names": manager.MOST_NAMES}
        return {"backend": BACKEND, "quota_bytes": self.memory.quota, **limits}

    async def on_publish(self, body: core.Publish, context: Context) -> Json:
        lent = await self.memory.borrow(_pid(context), body.regions)
        bundle = self.memory.publish(body.name, lent, body.layout, body.keep)
        return {"name": bundle.name, "generation": bundle.generation}

    def on_unpublish(self, body: core.ByName, context: Context) -> Json:
        self.memory.unpublish(body.name)
        return {"name": body.name}

    async def on_offer(self, body: core.Offer, context: Context) -> Json:
        lent = await self.memory.borrow(_pid(context), body.regions)
        return {
            "descriptor": self.memory.offer(
                lent, body.layout, _pid(context), body.to, body.ttl_secs
            )
        }

    def on_open(self, body: core.Open, context: Context) -> Json:
        descriptor = self.memory.open(body.name, _pid(context), body.ttl_secs)
        return {"descriptor": descriptor, "generation": self.memory.published[body.name].generation}

    def on_map_info(self, body: core.ByDescriptor, context: Context) -> Json:
        lease = self.memory.use(body.descriptor, _pid(context))
        bundle = lease.bundle
        regions = [
            {"region": r.id, "bytes": r.size, "path": f"/proc/{os.getpid()}/fd/{r.fd.fileno()}"}
            for r in bundle.regions
            if r.fd
        ]
        named = {"name": bundle.name, "generation": bundle.generation}
        return {**named, "regions": regions, "layout": bundle.layout, "ttl_secs": lease.ttl}

    def on_release(self, body: core.ByDescriptor, context: Context) -> Json:
        return {"released": self.memory.release(body.descriptor, _pid(context))}

    def on_reclaim(self, body: Body, context: Context) -> Json:
        return {"reclaimed": self.memory.reclaim()}


def _pid(context: Context) -> int:
    assert context.caller.pid is not None, "the root lets only local callers reach shm@1"
    return context.caller.pid
