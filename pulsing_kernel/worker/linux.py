"""The Linux calls that a worker makes about itself."""

import ctypes
import signal
from contextlib import suppress

_libc = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_LINE_BUFFERED = 1


def die_with_parent(number: int = signal.SIGKILL) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def set_name(name: str) -> None:
    """The name that `top` shows."""
    _libc.prctl(_PR_SET_NAME, name.encode(errors="replace")[:15], 0, 0, 0)


def volunteer_for_oom_kill() -> None:
    """When the machine runs out of memory, an actor should go before the notebook does."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"500")


def line_buffer_c_output() -> None:
    _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, 0)
