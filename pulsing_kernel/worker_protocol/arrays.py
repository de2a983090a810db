"""Arrays as descriptors, between processes that do not trust each other."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pulsing_kernel.shm import arrays, linux
from pulsing_kernel.shm.region import FROZEN, Region
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.worker_protocol.frames import MAX_FDS
from pulsing_kernel.worker_protocol.messages import Array

_INLINE_BYTES = 1024
# Without this mode, a descriptor could be opened again for writing through /proc/self/fd.
_READ_ONLY = 0o400


def describe(found: dict[str, Any], lend: bool) -> tuple[dict[str, Array], list[Descriptor]]:
    """What is not lent is copied into one sealed file, which holds nothing else."""
    table: dict[str, Array] = {}
    fds: list[Descriptor] = []
    copies: list[tuple[Array, memoryview]] = []
    for placeholder, array in found.items():
        if array.dtype.kind not in "biufcmMSU":
            raise TypeError(f"an array of dtype {array.dtype} is not a plain grid of numbers")
        order, shared = "F" if array.flags.fnc else "C", arrays.span_of(array)
        entry = Array(array.dtype.str, list(array.shape), order, readonly=shared is not None)
        table[placeholder] = entry
        if lend and shared and _is_whole(array, shared[0]) and len(fds) < MAX_FDS - 1:
            entry.fd = len(fds)
            os.fchmod(shared[0].region.fd, _READ_ONLY)
            fds.append(Descriptor(os.open(f"/proc/self/fd/{shared[0].region.fd}", os.O_RDONLY)))
        elif (data := arrays.raw_bytes(array.T if order == "F" else array)).nbytes > _INLINE_BYTES:
            copies.append((entry, data))
        else:
            entry.data = bytes(data)
    if copies:
        fds.append(_copy(copies, len(fds)))
        if lend:
            os.fchmod(fds[-1].fileno(), _READ_ONLY)
    return table, fds


def _is_whole(array: Any, span: arrays.Span) -> bool:
    """A region of one array has a spare byte at its end."""
    return bool(array.flags.forc and not span.offset and span.size == span.region.size - 1)


def _copy(copies: list[tuple[Array, memoryview]], index: int) -> Descriptor:
    sealed = Descriptor(linux.create("sealed", 0, sealable=True))
    with open(sealed.fileno(), "wb", closefd=False) as file:
        for entry, data in copies:
            file.write(bytes(-file.tell() % 64))
            entry.fd, entry.offset = index, file.tell()
            file.write(data)
    linux.seal(sealed.fileno())
    return sealed


def rebuild(table: dict[str, Array], fds: Sequence[Descriptor], trusted: bool) -> dict[str, Any]:
    memories = [_memory(fd.fileno(), trusted) for fd in fds]
    rebuilt = {}
    for placeholder, entry in table.items():
        dtype = np.dtype(entry.dtype)
        memory = memoryview(bytearray(entry.data)) if entry.fd is None else memories[entry.fd]
        size = math.prod(entry.shape) * dtype.itemsize
        if not dtype.itemsize or entry.offset + size > len(memory):
            raise ValueError(f"{entry.shape} of {entry.dtype} is not in {len(memory):,} bytes")
        order: Any = entry.order
        array = np.ndarray(tuple(entry.shape), dtype, memory[entry.offset :], order=order)
        array.flags.writeable = not (trusted and entry.readonly)
        rebuilt[placeholder] = array
    return rebuilt


def _memory(fd: int, trusted: bool) -> memoryview:
    """Mapped copy-on-write, or copied if the sender could still change or shrink it."""
    sealed, status = linux.is_sealed(fd), os.fstat(fd)
    if not trusted and status.st_size > status.st_blocks * 512:
        raise ValueError("its memory has holes, which the receiver would have to fill")
    if not status.st_size or not (trusted or sealed):
        copy = bytearray(status.st_size)
        view = memoryview(copy)
        while view and (count := os.preadv(fd, [view], len(copy) - len(view))):
            view = view[count:]
        return memoryview(copy)
    region = Region(os.dup(fd), FROZEN)
    region.close_descriptor()
    return region.view(0, min(region.size, status.st_size))
