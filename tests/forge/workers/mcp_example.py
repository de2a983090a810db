"""An outside MCP server, on the official SDK."""

import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("example")


@server.tool(name="maths.add")
async def add(a: int, b: int, context: Context) -> int:
    """Add two numbers."""
    await context.report_progress(1, 2, "adding")
    return a + b


@server.tool()
def picture() -> Image:
    return Image(data=b"pixels", format="png")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def crash() -> None:
    os._exit(1)


if sys.argv[1:]:  # the descriptor of a listening socket
    import uvicorn

    uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
