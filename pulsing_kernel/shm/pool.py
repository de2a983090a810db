"""Buffers that carry ordinary arrays. Reusing their pages is ten times faster than new ones.

A buffer's first byte says whether it is on loan. The sender sets it, and the receiver clears it
when its last view is gone, so returning a buffer takes no message.
"""

import ctypes
import os
import threading
import time
import weakref

from pulsing_kernel.shm import linux
from pulsing_kernel.shm.region import POOLED, Region, Window

START = 64  # where the data begins
IDLE_SECONDS = 3.0
_MOST_BUFFERS = 48

_lock = threading.Lock()
_loans: weakref.WeakValueDictionary[int, Loan] = weakref.WeakValueDictionary()


class Buffer:
    """The sender's side of a pooled region."""

    def __init__(self, size: int) -> None:
        self.region = Region.create(POOLED, START + size)
        self.size = size
        self.on_loan = ctypes.c_bool.from_address(self.region.address)
        self.uses = 0
        self.last_used = 0.0


_buffers: list[Buffer] = []  # least recently used first


def acquire(size: int) -> Buffer:
    """A buffer for `size` bytes, marked as on loan."""
    with _lock:
        for buffer in reversed(_buffers):
            if size <= buffer.size <= 2 * size and not buffer.on_loan.value:
                _buffers.remove(buffer)
                break
        else:
            # Arrays that keep changing size must not pile up buffers that fit none of them.
            _buffers[:] = [b for b in _buffers if b.on_loan.value or b.size < 16 << 20]
            del _buffers[: 1 - _MOST_BUFFERS]
            step = 1 << (size.bit_length() - 4)
            buffer = Buffer(-(-size // step) * step)
        buffer.on_loan.value = True
        buffer.uses += 1
        buffer.last_used = time.monotonic()
        _buffers.append(buffer)
    if buffer.uses == 2:
        linux.prefault(buffer.region.address, START + size)
    return buffer


def trim() -> bool:
    """Let go of idle buffers, and say whether any remain. A receiver's views stay valid."""
    with _lock:
        recent = time.monotonic() - IDLE_SECONDS
        _buffers[:] = [buffer for buffer in _buffers if buffer.last_used > recent]
        return bool(_buffers)


class Loan(Window):
    """The receiver's side: its own writable memory until the last view is collected."""

    retired = False

    @classmethod
    def take(cls, region: Region) -> memoryview:
        loan = cls.from_address(region.address)
        loan.region = region
        memory = memoryview(loan).cast("B")[: region.size]
        # Each loan holds a descriptor and a mapping, and a replay buffer would run out of both.
        if len(_loans) > 16 and len(_loans) > min(4096, os.sysconf("SC_OPEN_MAX") // 4):
            return memoryview(bytearray(memory))
        _loans[id(loan)] = loan
        return memory

    def __del__(self) -> None:
        # In a garbage cycle, the region may be unmapped first. The sender then trims its buffer.
        if not self.retired and self.region.address:
            self[0] = b"\0"


def _before_fork() -> None:
    # A child would share these pages with its parent, and see the sender fill them again.
    for loan in list(_loans.values()):
        if not loan.retired:
            loan.retired = True
            loan.region.make_private()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _buffers.clear()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
