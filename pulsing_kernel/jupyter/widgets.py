"""The views as notebook widgets."""

import asyncio
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget

from pulsing_kernel.client.system import request
from pulsing_kernel.jupyter.feed import Feed, Json, NoNode, Query
from pulsing_kernel.transport import attachment

_STATIC = Path(__file__).parent / "static"
_SILENCE_SECONDS = 90  # a view renews its line well within this


@cache
def _background() -> asyncio.AbstractEventLoop:
    """Feeds run here, so that widgets update while a cell is running."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pulsing-widgets", daemon=True).start()
    return loop


class View(anywidget.AnyWidget):
    """A live view. `still` gives what stands in for it in a saved notebook or a terminal."""

    _esm = (_STATIC / "widget.js").read_text()
    _css = (_STATIC / "widget.css").read_text()

    def __init__(self, still: Callable[[], Any]) -> None:
        self._still = still
        self._lines: dict[str, tuple[Feed, asyncio.TimerHandle]] = {}
        super().__init__()
        self.on_msg(self._on_message)

    def close(self) -> None:
        for line in list(self._lines):
            self._hang_up(line)
        super().close()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        still = self._still()
        return {**data, "text/plain": repr(still), "text/html": still._repr_html_()}, metadata

    def _on_message(self, _: object, message: Json, buffers: object) -> None:
        line = message.get("line", "")
        if message.get("close"):
            return self._hang_up(line)

        async def send(reply: Json) -> None:
            self.send({"line": line, **reply})

        if line in self._lines:
            self._lines[line][1].cancel()
        feed = self._lines[line][0] if line in self._lines else Feed(self._ask, send)
        # This is the loop that reads renewals: a cell that holds them up holds the timer up too.
        timer = asyncio.get_running_loop().call_later(_SILENCE_SECONDS, self._hang_up, line)
        self._lines[line] = feed, timer
        _background().call_soon_threadsafe(feed.receive, message)

    def _hang_up(self, line: str) -> None:
        if entry := self._lines.pop(line, None):
            entry[1].cancel()
            _background().call_soon_threadsafe(entry[0].close)

    async def _ask(self, query: Query) -> Any:
        if attachment.current is None:  # looking must not start one
            raise NoNode("This kernel has no node now. One starts when it is next used.")
        return await request(*query)
