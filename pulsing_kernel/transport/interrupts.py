"""Keeps KeyboardInterrupt out of frame I/O, where it would lose a reply that was already read.

Nothing is done on the call path. The signal handler looks at the interrupted stack, and if that
is inside a protected function, it has the signal sent again a moment later.
"""

import _signal  # type: ignore[import-not-found]
import signal
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from pulsing_kernel.transport import linux

_marks: dict[CodeType, bool] = {}  # whether an interrupt may be raised below this function
_get_handler = _signal.getsignal  # signal.getsignal spends a microsecond on making an enum
_DEFAULT = signal.default_int_handler
_WEAK_REFERENCES = "/weakref.py", "/_weakrefset.py"
_RETRY_NS = 200_000
_deferred_at = 0.0
raised = 0  # interrupts so far


def protected[F: Callable[..., Any]](function: F) -> F:
    """Interrupts wait until the function, and all that it calls, has returned."""
    _marks[function.__code__] = False
    return function


def exposed[F: Callable[..., Any]](function: F) -> F:
    """Interrupts land in this function, even when a protected one called it."""
    _marks[function.__code__] = True
    return function


def may_raise(frame: FrameType | None) -> bool:
    if frame is not None and frame.f_lineno is None:  # IPython could not show the traceback
        return False
    while frame is not None:
        if (mark := _marks.get(frame.f_code)) is not None:
            return mark
        if _is_finalizer(frame.f_code):
            return False
        frame = frame.f_back
    return True


def _is_finalizer(code: CodeType) -> bool:
    """Python swallows an exception there."""
    return code.co_name == "__del__" or code.co_filename.endswith(_WEAK_REFERENCES)


def guard() -> None:
    """Replace Python's default handler, which ipykernel puts back before each cell."""
    if _get_handler(2) is _DEFAULT and threading.current_thread() is threading.main_thread():
        _signal.signal(2, on_sigint)


def on_sigint(signum: int, frame: FrameType | None) -> None:
    global _deferred_at, raised
    __tracebackhide__ = True
    if may_raise(frame):
        _deferred_at, raised = 0.0, raised + 1
        raise KeyboardInterrupt
    _deferred_at = time.monotonic()
    linux.interrupt_in(_RETRY_NS)


def deferred() -> bool:
    """Whether a protected loop should return, so that an interrupt can land."""
    return time.monotonic() - _deferred_at < 0.1
