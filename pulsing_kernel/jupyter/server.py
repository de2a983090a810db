"""The Jupyter server extension: one WebSocket, over which views reach a kernel's node.

It does not pass through the kernel, so it answers while the kernel is busy or dead.
"""

from contextlib import suppress
from typing import Any

import msgspec
from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import ws_authenticated
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from jupyter_server.utils import url_path_join
from tornado.web import HTTPError
from tornado.websocket import WebSocketClosedError, WebSocketHandler

_UNSUPPORTED_DATA = 1003


class ViewSocket(WebSocketMixin, WebSocketHandler, JupyterHandler):
    """`/pulsing?kernel=ID`. Its messages are those of feed.py."""

    auth_resource = "kernels"

    def set_default_headers(self) -> None:
        """JupyterHandler's are for pages."""

    @ws_authenticated
    async def get(self) -> None:
        # Whoever may run code in kernels can do all this from a cell. Nobody else may.
        allowed = self.authorizer.is_authorized(self, self.current_user, "execute", "kernels")
        if not await ensure_async(allowed):
            raise HTTPError(403)
        await super().get()

    def open(self) -> None:
        from pulsing_kernel.jupyter.feed import Feed  # not at the server's start
        from pulsing_kernel.jupyter.server_nodes import ServerNodes

        super().open()
        self.set_nodelay(True)
        nodes = ServerNodes(self.kernel_manager, self.get_query_argument("kernel", ""))
        self._feed = Feed(nodes.ask, self._send, share=0.25)

    def on_message(self, message: str | bytes) -> None:
        try:
            self._feed.receive(msgspec.json.decode(message))
        except (msgspec.DecodeError, RecursionError) as error:
            self.close(_UNSUPPORTED_DATA, ascii(str(error))[:120])

    def on_close(self) -> None:
        if hasattr(self, "_feed"):
            self._feed.close()
            del self._feed  # and with it the connections to nodes

    async def _send(self, message: dict[str, Any]) -> None:
        """Waits for the page to take it, so that a slow page gets fewer updates, not a backlog."""
        with suppress(WebSocketClosedError):
            await self.write_message(msgspec.json.encode(message))


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.web_app.add_handlers(".*$", [(url_path_join(server.base_url, "pulsing"), ViewSocket)])
