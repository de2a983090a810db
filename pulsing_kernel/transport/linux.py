"""The Linux calls behind deferred interrupts, watching a process, and closing descriptors."""

import ctypes
import os
import signal
import struct
from functools import cache

_libc = ctypes.CDLL(None, use_errno=True)
_CLOCK_MONOTONIC = 1
_SIGEV_SIGNAL = 0
_SYS_PIDFD_OPEN = 434
_SYS_CLOSE_RANGE = 436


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


def open_pidfd(pid: int) -> int:
    """A descriptor that is readable once the process has ended. Conda's `os` has no such call."""
    fd: int = _libc.syscall(_SYS_PIDFD_OPEN, pid, 0)
    if fd < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return fd


def close_from(first: int) -> None:
    """Close every descriptor from `first` on. Conda's `os.closerange` tries them one by one."""
    if _libc.syscall(_SYS_CLOSE_RANGE, first, ctypes.c_uint(-1), 0):  # before Linux 5.9
        os.closerange(first, 1 << 20)
