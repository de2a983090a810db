"""extensions@1. What it takes is imported on first use, so that it never slows the node's start."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pulsing_kernel.node.core.context import Context
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.core.service import Health
from pulsing_kernel.protocol.generations import EXTENSIONS
from pulsing_kernel.protocol.settings import archive_folder

if TYPE_CHECKING:
    from pulsing_kernel.node.generations.catalog import Catalog


class Extensions:
    manifest = EXTENSIONS

    def __init__(
        self,
        directory: Directory,
        sandboxes: Any,
        notes: Callable[[str], None],
        departures: list[Callable[[], object]],
    ) -> None:
        self._needs = archive_folder(), directory, sandboxes, notes
        self._catalog: Catalog | None = None
        self._abandoning: asyncio.Task[None] | None = None
        departures.append(self._on_departure)

    async def start(self) -> None: ...

    async def stop(self) -> None:
        if self._catalog is not None:
            await self._catalog.abandon()

    async def health(self) -> Health:
        if self._catalog is not None:
            await self._catalog.tidy()
        return Health()

    def handle(self, operation: str, body: Any, context: Context) -> Any:
        if self._catalog is None:
            from pulsing_kernel.node.generations.catalog import Catalog

            self._catalog = Catalog(*self._needs)
        return self._catalog.handle(operation, body, context)

    def _on_departure(self) -> None:
        self._abandoning = asyncio.create_task(self.stop())
