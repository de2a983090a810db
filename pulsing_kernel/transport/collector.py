"""Pauses the garbage collector.

While pickling, it would go through the new objects again and again, and find no garbage. While
another thread's frames are read, Python 3.11 can crash or deadlock if it runs.
"""

import gc
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def without_gc(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    if not gc.isenabled():
        return function(*args, **kwargs)
    try:
        gc.disable()
        return function(*args, **kwargs)
    finally:
        gc.enable()
