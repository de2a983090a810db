"""Pauses the garbage collector, which would go through a pickle's new objects again and again."""

import gc
from collections.abc import Callable
from typing import Any


def without_gc[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    if not gc.isenabled():
        return function(*args, **kwargs)
    try:
        gc.disable()
        return function(*args, **kwargs)
    finally:
        gc.enable()
