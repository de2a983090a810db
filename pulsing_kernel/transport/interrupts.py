"""Keeps KeyboardInterrupt out of frame I/O, where it would lose a reply that was already read.

Nothing is done on the call path. The signal handler looks at the interrupted stack, and if that
is inside a protected function, it has the signal sent again a moment later.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import signal
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_marks: dict[CodeType, bool] = {}  # whether an interrupt may be raised below this function
_get_handler = _signal.getsignal  # signal.getsignal spends a microsecond on making an enum
_DEFAULT = signal.default_int_handler
deferred = False  # tells protected loops to return, so that the interrupt can land


def protected(function: F) -> F:
    """Interrupts wait until the function, and all that it calls, has returned."""
    _marks[function.__code__] = False
    return function


def exposed(function: F) -> F:
    """Interrupts land in this function, even when a protected one called it."""
    _marks[function.__code__] = True
    return function


def may_raise(frame: FrameType | None) -> bool:
    while frame is not None:
        if (mark := _marks.get(frame.f_code)) is not None:
            return mark
        if frame.f_code.co_name == "__del__":  # Python would swallow it there
            return False
        frame = frame.f_back
    return True


def guard() -> None:
    """Replace Python's default handler, which ipykernel puts back before each cell."""
    if _get_handler(2) is _DEFAULT and threading.current_thread() is threading.main_thread():
        _signal.signal(2, on_sigint)


def on_sigint(signum: int, frame: FrameType | None) -> None:
    global deferred
    deferred = not may_raise(frame)
    if not deferred:
        raise KeyboardInterrupt
    _thread.start_new_thread(_send_again, (_thread.get_ident(),))


def _send_again(thread: int) -> None:
    global deferred
    time.sleep(0.0003)
    signal.pthread_kill(thread, signal.SIGINT)
    deferred = False
