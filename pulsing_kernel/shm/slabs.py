"""Room for shared arrays. Small ones share a slab, so that they do not cost a descriptor each."""

import mmap
import os
import threading
import weakref

from pulsing_kernel.shm.region import READONLY, SHARED, Region

SLAB_SIZE = 16 << 20
LARGEST_ENTRY = 512 << 10

_lock = threading.Lock()
_open: dict[str, tuple[weakref.ref[Region], int]] = {}  # the slab being filled, and how far


def allocate(size: int, *, readonly: bool) -> tuple[Region, int]:
    """A region and an offset in it with `size` zero bytes. Slab entries are never reused."""
    kind = READONLY if readonly else SHARED
    if size > LARGEST_ENTRY:
        return Region.create(kind, size + 1), 0  # the extra byte contains an empty view of the end
    # A stray write detaches a whole copy-on-write page, so read-only entries do not share pages.
    alignment = mmap.PAGESIZE if readonly else 64
    size = -(-max(size, 1) // alignment) * alignment
    with _lock:
        reference, offset = _open.get(kind, (None, 0))
        slab = reference() if reference else None
        if slab is None or offset + size >= SLAB_SIZE:
            slab, offset = Region.create(kind, SLAB_SIZE), 0
        _open[kind] = weakref.ref(slab), offset + size
    return slab, offset


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _open.clear()  # parent and child would hand out the same entries


os.register_at_fork(after_in_child=_after_fork)
