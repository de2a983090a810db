"""The shared-memory manager: regions, the names and descriptors that find them, and leases.

Memory is freed by the operating system, with its last holder. The node holds a region only while
a name or a descriptor leads to it, and otherwise just keeps count of who does.
"""

import os
import time
from dataclasses import dataclass, field

from pulsing_kernel.node.peers import Peer
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.transport.link import Descriptor

MOST_LEASES = 65_536
MOST_NAMES = 65_536


@dataclass(eq=False)
class Region:
    id: int
    size: int
    holders: set[Peer] = field(default_factory=set)  # processes that have it mapped
    pins: int = 0  # names and descriptors
    arrays: list[tuple[list[int], str]] = field(default_factory=list)  # shapes and dtypes, to show
    fd: Descriptor | None = None


@dataclass(eq=False)
class Bundle:
    """Regions, and an opaque note of how arrays lie in them."""

    regions: list[Region]
    layout: str
    name: str | None = None
    generation: int = 0
    keep: bool = False


@dataclass(eq=False)
class Lease:
    bundle: Bundle
    holder: int  # process ids, as the operating system gave them
    giver: int
    ttl: float
    expires: float


class Memory:
    def __init__(self, quota: int) -> None:
        self.quota = quota
        self.regions: dict[int, Region] = {}
        self.published: dict[str, Bundle] = {}
        self.leases: dict[str, Lease] = {}
        self._generations: dict[str, int] = {}
        self._pinned_bytes = 0

    def report(self, peer: Peer, changes: list[tuple[int, int | None]]) -> None:
        """A process has mapped regions, or, where there is no size, let them go."""
        for region_id, size in changes:
            if size is not None:
                self.regions.setdefault(region_id, Region(region_id, size)).holders.add(peer)
            elif region := self.regions.get(region_id):
                region.holders.discard(peer)
                self._forget_if_unused(region)

    def on_peer_end(self, peer: Peer) -> None:
        self.report(peer, [(r.id, None) for r in self.regions.values() if peer in r.holders])
        for descriptor in [d for d, lease in self.leases.items() if lease.holder == peer.pid]:
            self._end(descriptor)

    async def borrow(self, pid: int, region_ids: list[int]) -> dict[Region, Descriptor]:
        """Get the descriptors of regions from the caller, who must hold them."""
        if not region_ids:
            return {}
        regions = [self.regions.get(region_id) for region_id in region_ids]
        held = [r for r in regions if r and any(peer.pid == pid for peer in r.holders)]
        if len(set(held)) < len(regions):
            raise ServiceError(Code.NOT_FOUND, "the caller does not hold each of those regions")
        holder = next(peer for peer in held[0].holders if peer.pid == pid)
        _, fds = await holder.ask("lend", region_ids)
        if any(fd.fileno() < 0 for fd in fds):
            raise ServiceError(Code.RESOURCE_EXHAUSTED, "the node has too many open files")
        return dict(zip(held, fds, strict=True))

    def publish(self, name: str, lent: dict[Region, Descriptor], layout: str, keep: bool) -> Bundle:
        previous = self.published.get(name)
        if previous is None and len(self.published) >= MOST_NAMES:
            raise ServiceError(Code.RESOURCE_EXHAUSTED, f"{MOST_NAMES:,} names are published")
        self._admit(lent, previous)
        generation = self._generations[name] = self._generations.get(name, 0) + 1
        bundle = self.published[name] = Bundle(list(lent), layout, name, generation, keep)
        self._pin(bundle, +1)
        if previous:
            self._pin(previous, -1)
        return bundle

    def unpublish(self, name: str) -> None:
        """Stop new mappings, also through descriptors that were already given out."""
        self._pin(self._find(name), -1)
        del self.published[name]
        for descriptor in [d for d, lease in self.leases.items() if lease.bundle.name == name]:
            self._end(descriptor)

    def open(self, name: str, pid: int, ttl: float) -> str:
        return self._lease(self._find(name), pid, pid, ttl)

    def offer(
        self, lent: dict[Region, Descriptor], layout: str, giver: int, to: int, ttl: float
    ) -> str:
        self._check_lease_count()
        self._admit(lent, None)
        return self._lease(Bundle(list(lent), layout), to, giver, ttl)

    def use(self, descriptor: str, pid: int) -> Lease:
        """Check and renew a lease."""
        lease = self.leases.get(descriptor)
        if lease is not None and lease.expires < time.monotonic():
            self._end(descriptor)
            lease = None
        if lease is None:
            raise ServiceError(Code.NOT_FOUND, "the descriptor is unknown, expired or revoked")
        if lease.holder != pid:
            raise ServiceError(Code.PERMISSION_DENIED, "the descriptor is another process's")
        lease.expires = time.monotonic() + lease.ttl
        return lease

    def release(self, descriptor: str, pid: int) -> bool:
        """End a lease. False if there was none."""
        if (lease := self.leases.get(descriptor)) is None:
            return False
        if pid not in (lease.holder, lease.giver):
            raise ServiceError(Code.PERMISSION_DENIED, "the descriptor is another process's")
        self._end(descriptor)
        return True

    def reclaim(self) -> int:
        """End the leases that have expired, or whose holder has."""
        now = time.monotonic()
        holders = {lease.holder for lease in self.leases.values()}
        gone = {pid for pid in holders if not os.path.exists(f"/proc/{pid}/exe")}
        over = [
            d for d, lease in self.leases.items() if lease.expires < now or lease.holder in gone
        ]
        for descriptor in over:
            self._end(descriptor)
        return len(over)

    def clear(self, *, kept_too: bool) -> None:
        for name in [
            name for name, bundle in self.published.items() if kept_too or not bundle.keep
        ]:
            self.unpublish(name)
        for descriptor in list(self.leases) if kept_too else ():
            self._end(descriptor)

    def _find(self, name: str) -> Bundle:
        if name not in self.published:
            guess = nearest(name, list(self.published))
            raise ServiceError(Code.NOT_FOUND, f"nothing is published as {name!r}.{guess}")
        return self.published[name]

    def _admit(self, lent: dict[Region, Descriptor], replaced: Bundle | None) -> None:
        leaving = [r for r in replaced.regions if r.pins == 1 and r not in lent] if replaced else []
        total = self._pinned_bytes + sum(r.size for r in lent if not r.pins)
        total -= sum(region.size for region in leaving)
        if total > self.quota:
            raise ServiceError(
                Code.RESOURCE_EXHAUSTED,
                f"the node would hold {total:,} bytes, over its quota of {self.quota:,}. "
                "Unpublish something, or raise PULSING_SHM_QUOTA.",
            )
        for region, fd in lent.items():
            self.regions[region.id] = region
            region.fd = region.fd or fd

    def _check_lease_count(self) -> None:
        if len(self.leases) >= MOST_LEASES and not self.reclaim():
            raise ServiceError(Code.RESOURCE_EXHAUSTED, f"{MOST_LEASES:,} leases are open")

    def _lease(self, bundle: Bundle, holder: int, giver: int, ttl: float) -> str:
        self._check_lease_count()
        descriptor = os.urandom(24).hex()
        self.leases[descriptor] = Lease(bundle, holder, giver, ttl, time.monotonic() + ttl)
        self._pin(bundle, +1)
        return descriptor

    def _end(self, descriptor: str) -> None:
        self._pin(self.leases.pop(descriptor).bundle, -1)

    def _pin(self, bundle: Bundle, change: int) -> None:
        for region in bundle.regions:
            self._pinned_bytes -= region.size if region.pins else 0
            region.pins += change
            self._pinned_bytes += region.size if region.pins else 0
            if not region.pins:
                region.fd = None
                self._forget_if_unused(region)

    def _forget_if_unused(self, region: Region) -> None:
        if not region.holders and not region.pins:
            self.regions.pop(region.id, None)
