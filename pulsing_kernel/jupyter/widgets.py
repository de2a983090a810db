"""The views as notebook widgets. The other end is labextension/widget.tsx."""

import asyncio
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from pulsing_kernel.client import session, tracing
from pulsing_kernel.client.remote_system import RemoteSystem
from pulsing_kernel.client.system import System
from pulsing_kernel.jupyter.feed import Feed, Json, NoNode, Query, kernel_id
from pulsing_kernel.jupyter.tables import Table
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.transport import attachment

_STATIC = Path(__file__).parent / "static"
_DESCRIPTION = "application/vnd.pulsing.view+json"
_SILENCE_SECONDS = 90  # a view renews its line well within this
_SHARE_OF_A_CORE = 0.012  # of one thread: with the sending, the kernel stays under 2%


@cache
def _background() -> asyncio.AbstractEventLoop:
    """Feeds run here, so that widgets update while a cell is running."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pulsing-widgets", daemon=True).start()
    return loop


class View(anywidget.AnyWidget):
    """A live view of `node`. Setting `view` or `subject` changes what it shows.

    `still` gives the table that stands in for it in a saved notebook or a terminal.
    """

    _esm = (_STATIC / "widget.js").read_text("utf-8")
    _css = (_STATIC / "widget.css").read_text("utf-8")

    view = traitlets.Unicode().tag(sync=True)
    subject = traitlets.Unicode().tag(sync=True)
    members = traitlets.List(traitlets.Unicode()).tag(sync=True)  # the names in a pool
    kernel = traitlets.Unicode().tag(sync=True)  # by which the Jupyter server can find the node
    trace = traitlets.Dict().tag(sync=True)

    def __init__(self, node: System, still: Callable[[], Any], **traits: Any) -> None:
        self._node = node
        self._still = still
        self._lines: dict[str, tuple[Feed, asyncio.TimerHandle]] = {}
        if not isinstance(node, RemoteSystem):
            traits["kernel"] = kernel_id(session.frontend.about().get("connection_file"))
        super().__init__(**traits)
        self.on_msg(self._on_message)
        self._listen_while_busy()

    def close(self) -> None:
        for line in list(self._lines):
            self._hang_up(line)
        super().close()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        if self.kernel:  # with this, JupyterLab can draw it when the widget has gone
            data[_DESCRIPTION] = self.get_state(["view", "subject", "members", "trace"])
        still = self._still()
        return {**data, "text/plain": repr(still), "text/html": still._repr_html_()}, metadata

    def _listen_while_busy(self) -> None:
        """A running cell holds comm messages up, even the approval that it is waiting for.

        ipykernel first shows each one to its comm, on a thread of its own. Take them there.
        """
        route = getattr(self.comm, "_reply_subshell_for", None)

        def intercept(data: Json, *more: Any) -> Any:
            self.on_msg(self._on_message, remove=True)  # or it would come a second time
            if data.get("method") == "custom":
                self._on_message(self, data["content"], [])
            return route and route(data, *more)

        if route:
            self.comm._reply_subshell_for = intercept

    def _on_message(self, _: object, message: Json, buffers: object) -> None:
        line = message.get("line", "")
        if message.get("close"):
            return self._hang_up(line)

        async def send(reply: Json) -> None:
            self.send({"line": line, **reply})

        if line in self._lines:
            feed, timer = self._lines[line]
            timer.cancel()
        else:
            feed = Feed(self._ask, send, _SHARE_OF_A_CORE)
        # This is the loop that reads renewals: a cell that holds them up holds the timer up too.
        timer = asyncio.get_running_loop().call_later(_SILENCE_SECONDS, self._hang_up, line)
        self._lines[line] = feed, timer
        _background().call_soon_threadsafe(feed.receive, message)
        return None

    def _hang_up(self, line: str) -> None:
        if entry := self._lines.pop(line, None):
            entry[1].cancel()
            _background().call_soon_threadsafe(entry[0].close)

    async def _ask(self, query: Query) -> Any:
        if attachment.current is None and not isinstance(self._node, RemoteSystem):
            raise NoNode("This kernel has no node now. One starts when it is next used.")
        tracing.muted.set(True)
        return await self._node.request(*query)


def service_bundle(node: System, service: str) -> Any:
    """How `pk.service(id)` displays."""
    try:
        found = node.request("runtime@1", "services/get", {"id": service}, timeout=10).result()
    except ServiceError as refusal:
        return {"text/plain": f"<service {service}: {refusal.message}>"}
    notes = [f"{service} is {found['state']} and {found['health']}."]
    still = Table(found["manifest"]["operations"], ("name", "access", "doc"), notes=notes)
    return View(node, lambda: still, view="service", subject=service)._repr_mimebundle_()
