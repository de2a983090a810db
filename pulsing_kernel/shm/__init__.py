"""Shared memory: arrays that every actor sees as one array, and that are never copied.

The modules here manage memory. The public functions need a node, so they live in the client, and
are imported when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pulsing_kernel.client.sharing import (
        empty,
        is_shared,
        map,
        offer,
        open,
        publish,
        share,
        unpublish,
        zeros,
    )

__all__ = ["empty", "is_shared", "map", "offer", "open", "publish", "share", "unpublish", "zeros"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("pulsing_kernel.client.sharing"), name)


def __dir__() -> list[str]:
    return __all__
