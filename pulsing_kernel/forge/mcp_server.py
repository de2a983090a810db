"""A Forge's tools, served to an outside agent over MCP."""

import asyncio
from typing import Any

import mcp
import msgspec
from mcp.server import Server

from pulsing_kernel.forge.forge import Forge
from pulsing_kernel.forge.result import ToolResult
from pulsing_kernel.protocol import __version__

_READ_ONLY = ("Read", "Glob", "Grep", "view_image")


def serve(forge: Forge) -> None:
    """On standard input and output, until the client closes them."""

    async def list_tools(context: Any, params: Any) -> Any:
        tools = [
            schema | {"annotations": {"readOnlyHint": schema["name"] in _READ_ONLY}}
            for schema in forge.schemas("mcp")
        ]
        return mcp.types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(context: Any, params: Any) -> Any:
        call, characters = forge.call(params.name, params.arguments or {}), 0
        try:
            async for text in call.stream():
                characters += len(text)
                await context.session.report_progress(characters, None, text[-4000:])
            return mcp.types.CallToolResult.model_validate(_as_json(await call))
        finally:
            call.cancel()

    async def run() -> None:
        async with mcp.stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    server = Server(
        "pulsing-kernel",
        version=__version__,
        instructions=f"The tools work in {forge.root}.",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    asyncio.run(run())


def _as_json(result: ToolResult) -> dict[str, Any]:
    """Some clients show a model only the structured form, so that holds the text too."""
    blocks = [{"type": "text", "text": result.content}]
    blocks += [
        {"type": "image", "mimeType": i.mime_type, "data": i.base64()} for i in result.images
    ]
    reply = {"content": blocks, "isError": result.is_error}
    if result.structured is not None and not result.images:
        data = msgspec.to_builtins(result.structured, enc_hook=str)
        reply["structuredContent"] = {"content": result.content, "structured": data}
    return reply
