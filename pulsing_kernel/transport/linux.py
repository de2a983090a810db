"""The Linux calls behind deferred interrupts."""

import ctypes
import os
import signal
import struct
from functools import cache

_libc = ctypes.CDLL(None)
_CLOCK_MONOTONIC = 1
_SIGEV_SIGNAL = 0


@cache
def _timer(pid: int) -> ctypes.c_void_p:
    """One for each process, since a fork does not inherit it."""
    timer = ctypes.c_void_p()
    event = struct.pack("Pii", 0, signal.SIGINT, _SIGEV_SIGNAL).ljust(64, b"\0")
    _libc.timer_create(_CLOCK_MONOTONIC, event, ctypes.byref(timer))
    return timer


def interrupt_in(nanoseconds: int) -> None:
    """Have the operating system send this process SIGINT.

    A thread could send it only when it got the GIL, which a busy caller gives up only in frame I/O.
    """
    _libc.timer_settime(_timer(os.getpid()), 0, struct.pack("4l", 0, 0, 0, nanoseconds), None)
