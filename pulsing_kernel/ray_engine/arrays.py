"""The memory of a parcel, in a form that Ray can take to another machine."""

import marshal
import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import ray

from pulsing_kernel.protocol.errors import Unsendable
from pulsing_kernel.ray_engine import cluster
from pulsing_kernel.shm import counters, pool, slabs
from pulsing_kernel.shm.region import POOLED, READONLY, SHARED, Region
from pulsing_kernel.transport import parcel
from pulsing_kernel.transport.parcel import OWN_BUFFER_BYTES, Packed

WRITABLE = (
    "a writable shared array cannot be one array across machines. Share it with readonly=True "
    "to send it once, or pass array.copy() to send its values."
)

Piece = Any  # bytes as an array, or a reference to such an array in Ray's object store
_stored: WeakKeyDictionary[Region, dict[tuple[str | None, int, int], Piece]] = WeakKeyDictionary()
_storing = threading.Lock()


def stored(region: Region, offset: int, size: int) -> Piece:
    """Read-only bytes, which go into the object store once and stay while their region lives."""
    key = cluster.session(), offset, size
    if key[0] is None:
        return as_piece(region.view(offset, size))
    with _storing:
        pieces = _stored.setdefault(region, {})
        if key not in pieces:
            pieces[key] = ray.put(as_piece(region.view(offset, size)))
            counters.own.process[counters.NETWORK_BYTES] += size
        return pieces[key]


def export(packed: Packed, *, store: bool) -> tuple[bytes, list[Piece], int]:
    """The same parcel, with pieces in place of regions. `store` shares read-only ones."""
    body, regions, copied = packed
    if not regions:
        return body, [], copied
    # As their receiver, so that they go back to the pool.
    loans = {region: pool.Loan.take(region) for region in regions if region.kind == POOLED}
    if any(region.kind == SHARED for region in regions):
        raise Unsendable(WRITABLE)
    places, pieces = marshal.loads(body), list[Piece]()
    for number, place in enumerate(places):
        if type(place) is bytes:
            continue
        index, offset, size, _ = place
        region = regions[index]
        if store and region.kind == READONLY:
            # A slab is still being filled. Any other region serves all of its views.
            start, length = (offset, size) if region.size == slabs.SLAB_SIZE else (0, region.size)
            places[number] = len(pieces), offset - start, size, False
            pieces.append(stored(region, start, length))
        else:
            memory = loans[region][offset:] if region in loans else region.view(offset, size)
            places[number] = len(pieces), 0, size, size < OWN_BUFFER_BYTES
            pieces.append(as_piece(memory[:size]))
    return marshal.dumps(places), pieces, copied


def detached(pieces: Sequence[Piece]) -> list[Piece]:
    """With writable copies of the large ones. A stored piece stays where it lies."""
    return [
        as_piece(parcel.pooled_copy(p)) if getattr(p, "nbytes", 0) >= OWN_BUFFER_BYTES else p
        for p in pieces
    ]


def fetch(pieces: Sequence[Piece]) -> list[memoryview] | Exception:
    """What `parcel.unpack` takes."""
    try:
        return [read(piece) for piece in detached(pieces)]
    except (OSError, MemoryError) as error:
        return error


def read(piece: Piece) -> memoryview:
    try:
        return memoryview(ray.get(piece) if isinstance(piece, ray.ObjectRef) else piece)
    except ray.exceptions.RayError as error:
        raise OSError(f"Ray could not bring an array to this machine: {error}") from None


def as_piece(memory: memoryview) -> Piece:
    return np.frombuffer(memory, np.uint8)
