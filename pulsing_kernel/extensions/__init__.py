"""Extension services: the user's own operations, governed by `system/core` like the core ones."""

from pulsing_kernel.extensions.mounting import context, mount, unmount

__all__ = ["context", "mount", "unmount"]
