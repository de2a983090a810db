"""Shared memory: arrays that every actor sees as one array, and that are never copied.

The modules here manage memory. The public functions need a node, so they live in the client, and
are imported when first used.
"""

from typing import TYPE_CHECKING

from pulsing_kernel import lazy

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
__getattr__, __dir__ = lazy.exports(__name__, {"..client.sharing": " ".join(__all__)})
