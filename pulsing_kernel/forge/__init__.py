"""Forge: sandboxed tool workers for an agent loop. What runs in the sandbox is in `inside`."""

from importlib.util import find_spec


def require_mcp() -> None:
    if find_spec("mcp") is None:
        raise ImportError("this needs the MCP SDK, which is an extra: pip install 'mcp>=2.4'")
