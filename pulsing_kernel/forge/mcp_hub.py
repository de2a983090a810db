"""An outside MCP server's tools, mounted in a Forge."""

import base64
import os
import re
import shlex
import tempfile
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, get_args

import mcp
from anyio.from_thread import start_blocking_portal

from pulsing_kernel.forge.calls import ToolCall
from pulsing_kernel.forge.result import Image, ToolResult
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.sandbox.spec import Limits
from pulsing_kernel.worker_protocol.process import lock

_CONNECT_SECONDS = 60.0
_MOST_PAGES = 100
_IMAGE_TYPES = get_args(Image.__annotations__["mime_type"])


class Server:
    """The SDK's client runs in an event loop on a thread of its own."""

    def __init__(self, name: str, server: Any, options: dict[str, Any], limits: Limits) -> None:
        self.tools: dict[str, dict[str, Any]] = {}
        self._name = name
        self._originals: dict[str, str] = {}
        self._seconds = limits.seconds
        if isinstance(server, str) and not re.match("https?://", server):
            server = shlex.split(server)
        if isinstance(server, list | tuple):
            command, *args = map(os.fspath, server)
            server = mcp.StdioServerParameters(command=command, args=args, **options)
        elif options:
            raise TypeError(f"only a server's command takes {', '.join(options)}")
        self._server = server

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            server = self._server
            if isinstance(server, mcp.StdioServerParameters):
                server = mcp.stdio_client(server, log)
            portal = self._portal = stack.enter_context(start_blocking_portal())
            client = mcp.Client(server, read_timeout_seconds=_CONNECT_SECONDS)
            try:
                self._client = stack.enter_context(portal.wrap_async_context_manager(client))
                portal.call(self._list_tools)
            except Exception as error:
                log.seek(0)
                cause = f"{_cause(error)}\n{log.read()[-2000:]}".strip()
                message = f"the MCP server {self._name!r} did not start: {cause}"
                raise ServiceError(Code.UNAVAILABLE, message) from None
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Exception):  # a lost connection, which the calls have reported
            self._stack.close()

    def run(self, call: ToolCall, arguments: dict[str, Any]) -> None:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            if message:
                with lock:
                    call.on_text(message if message.endswith("\n") else f"{message}\n")

        def on_done(future: Future[Any]) -> None:
            if future.cancelled() or future.exception():
                cause = "it was closed" if future.cancelled() else _cause(future.exception())
                call.fail(f"The MCP server {self._name!r} gave no result: {cause}")
            else:
                call.conclude(_as_result(future.result()))

        name = self._originals[call.label]
        request = partial(self._client.call_tool, name, arguments, self._seconds, on_progress)
        future = self._portal.start_task_soon(request)
        call.on_cancel = future.cancel
        future.add_done_callback(on_done)

    async def _list_tools(self) -> None:
        cursor = None
        for _ in range(_MOST_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{self._name}__{tool.name}")[:64]
                if name in self.tools:
                    name = f"{name[:58]}_{len(self.tools)}"
                self._originals[name] = tool.name
                about = {"description": tool.description or "", "inputSchema": tool.input_schema}
                self.tools[name] = {"name": name, **about}
            if not (cursor := page.next_cursor):
                return


def _as_result(result: Any) -> ToolResult:
    texts, images = [], []
    for block in result.content:
        if block.type == "image" and block.mime_type in _IMAGE_TYPES:
            try:
                images.append(Image(block.mime_type, base64.b64decode(block.data)))
            except ValueError:
                texts.append("[An image that is not valid base64]")
        else:
            inner = getattr(block, "resource", block)
            texts.append(getattr(inner, "text", f"[{block.type} {getattr(inner, 'uri', '')}]"))
    return ToolResult("\n".join(texts), bool(result.is_error), result.structured_content, images)


def _cause(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or repr(error)
