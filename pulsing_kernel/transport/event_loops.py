"""`asyncio.get_event_loop()` gives a loop in a cell, so it does in a plain method or tool too."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any
from weakref import finalize

from pulsing_kernel.transport.import_hooks import after_import

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class EventLoops:
    """Loops that are made on first use, and closed when this object goes."""

    def __init__(self) -> None:
        self._loops: dict[Hashable, AbstractEventLoop] = {}

    def get(self, key: Hashable = None) -> AbstractEventLoop:
        import asyncio

        if key not in self._loops or self._loops[key].is_closed():
            self._loops[key] = loop = asyncio.new_event_loop()
            finalize(self, lambda: loop.is_running() or loop.close()).atexit = False
        return self._loops[key]


def provide(find: Callable[[], AbstractEventLoop | None]) -> None:
    """Where `asyncio.get_event_loop()` would raise, have it ask `find` first."""

    def adjust(events: Any) -> None:
        original = events._BaseDefaultEventLoopPolicy.get_event_loop

        def get_event_loop(policy: object) -> Any:
            try:
                return original(policy)
            except RuntimeError:
                if (loop := find()) is None:
                    raise
                return loop

        events._BaseDefaultEventLoopPolicy.get_event_loop = get_event_loop

    after_import("asyncio.events", adjust)
