"""Keeps memory mapped between calls that reuse it, and lets it go once they stop."""

import os
import time
from collections.abc import Sequence

from pulsing_kernel.shm import pool
from pulsing_kernel.shm.region import POOLED, Region
from pulsing_kernel.transport import reactor

_SECONDS = 1.0
_MOST_BYTES = 256 << 20

_kept: dict[Region, float] = {}
_sweeping = False


def keep(attached: Sequence[Region | memoryview] | Exception, pooled_only: bool = False) -> None:
    """Keep these regions mapped for a moment: the next call is likely to bring the same ones."""
    if isinstance(attached, Exception):
        return
    now = time.monotonic()
    owners = [a if isinstance(a, Region) else getattr(a.obj, "region", None) for a in attached]
    regions = [region for region in owners if region and (region.kind == POOLED or not pooled_only)]
    if any(region not in _kept for region in regions):
        total = 0
        for count, region in enumerate(reversed(list(_kept))):
            total += region.size
            if total > _MOST_BYTES or count >= 16:
                _kept.pop(region, None)
    for region in regions:
        _kept[region] = now
    sweep_soon()


def sweep_soon() -> None:
    global _sweeping
    if not _sweeping:
        _sweeping = True
        reactor.current().later(_SECONDS / 2, _sweep)


def _sweep() -> None:
    global _sweeping
    _sweeping = False
    for region, seen in list(_kept.items()):
        if seen < time.monotonic() - _SECONDS:
            _kept.pop(region, None)
    if pool.trim() or _kept:
        sweep_soon()


def _after_fork() -> None:
    global _sweeping
    _sweeping = False
    _kept.clear()


os.register_at_fork(after_in_child=_after_fork)
