"""Metrics in shared memory: a process adds to them, and its node reads them when asked.

Nothing is sent on the call path, and the figures are current even while the GIL is held.
"""

import os

from pulsing_kernel.shm.region import COUNTERS, Region

SLOTS = 1 << 17  # sparse: only the slots in use take memory
_SLOT_BYTES = 1024

# Slot 0 holds the figures of the process.
ZERO_COPY_BYTES, COPIED_BYTES, FALLBACKS, NETWORK_BYTES, CELL = range(5)
# Each other slot holds those of one actor, then its histogram of call times.
QUEUED, RUNNING, CALLS, ERRORS, ITEMS, HISTOGRAM = range(6)
_BUCKETS = _SLOT_BYTES // 8 - HISTOGRAM
_MIDDLES = [(4.5 + index % 4) * (128 << index // 4) / 1e9 for index in range(_BUCKETS)]


def bucket(nanoseconds: int) -> int:
    """Where a duration is counted: four buckets to each doubling, from 0.5 µs to 12 minutes."""
    nanoseconds |= 512
    bits = nanoseconds.bit_length()
    index = (bits - 10 << 2) + (nanoseconds >> bits - 3 & 3)
    return HISTOGRAM + (index if index < _BUCKETS else _BUCKETS - 1)


def quantile(counts: list[int], fraction: float) -> float | None:
    """Seconds within which `fraction` of the calls in one slot finished, to about 12%."""
    histogram = counts[HISTOGRAM:]
    left = fraction * sum(histogram)
    for index, count in enumerate(histogram):
        left -= count
        if count and left <= 0:
            return _MIDDLES[index]
    return None


def busy_seconds(counts: list[int]) -> float:
    """How long the calls in one slot took in all, to about 12%."""
    return sum(count * middle for count, middle in zip(counts[HISTOGRAM:], _MIDDLES, strict=False))


class Table:
    """The counters of one process."""

    def __init__(self, region: Region | None = None) -> None:
        self.region = region or Region.create(COUNTERS, SLOTS * _SLOT_BYTES)
        self.process = self.slot(0)
        self.first_slots = self.region.view(0, 2 * _SLOT_BYTES)  # all that a worker counts

    def slot(self, index: int) -> memoryview:
        return self.region.view(index * _SLOT_BYTES, _SLOT_BYTES).cast("Q")

    def clear(self, index: int) -> None:
        self.region.view(index * _SLOT_BYTES, _SLOT_BYTES)[:] = bytes(_SLOT_BYTES)


own = Table()


def _after_fork() -> None:
    global own
    own = Table()


os.register_at_fork(after_in_child=_after_fork)
