"""Tools, their calls and their results, in the shapes of each model provider."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pulsing_kernel.forge.result import ToolResult
from pulsing_kernel.protocol.errors import nearest
from pulsing_kernel.transport import threads
from pulsing_kernel.transport.call import Call

Json = dict[str, Any]
PROVIDERS = ("openai", "openai-responses", "anthropic", "mcp")


class Wish(NamedTuple):
    """One tool call in a model's reply."""

    provider: str
    id: str
    tool: str
    arguments: Any  # a dict, or JSON text


def schema(tool: Json, provider: str) -> Json:
    """From the shape that MCP uses."""
    named = {"name": tool["name"], "description": tool["description"]}
    parameters = json.loads(json.dumps(tool["inputSchema"]))  # the caller's own copy
    match provider:
        case "openai":
            return {"type": "function", "function": named | {"parameters": parameters}}
        case "openai-responses":
            return {"type": "function", **named, "parameters": parameters, "strict": False}
        case "anthropic":
            return named | {"input_schema": parameters}
        case "mcp":
            return named | {"inputSchema": parameters}
    raise ValueError(f"there is no provider {provider!r}.{nearest(str(provider), PROVIDERS)}")


def wishes(reply: Any) -> list[Wish]:
    """Of a whole response, a message, or a list of calls; as an SDK's objects or as JSON data."""
    if hasattr(reply, "model_dump"):
        reply = reply.model_dump(warnings=False)
    match reply:
        case None | str():
            return []
        case list() | tuple():
            return [wish for item in reply for wish in wishes(item)]
        case {"choices": choices}:
            return wishes([choice["message"] for choice in choices[:1]])
        case {"function": {"name": name} as function, "id": ident}:
            return [Wish("openai", ident, name, function.get("arguments"))]
        case {"type": "function_call", "call_id": ident, "name": name}:
            return [Wish("openai-responses", ident, name, reply.get("arguments"))]
        case {"type": "tool_use", "id": ident, "name": name}:
            return [Wish("anthropic", ident, name, reply.get("input"))]
        case Mapping() if reply.keys() & {"tool_calls", "output", "content", "type", "role"}:
            return wishes(reply.get("tool_calls") or reply.get("output") or reply.get("content"))
    raise TypeError(f"this is not a reply from OpenAI or Anthropic: {reply!r:.200}")


def messages(answered: list[tuple[Wish, ToolResult]]) -> list[Json]:
    """What to append to the conversation, after the model's own message."""
    if not answered:
        return []
    if answered[0][0].provider == "anthropic":
        return [{"role": "user", "content": [_anthropic(*pair) for pair in answered]}]
    found: list[Json] = []
    pictures: list[Json] = []  # a tool's message holds text only
    for wish, result in answered:
        text = f"Error: {result.content}" if result.is_error else _text(result)
        urls = [f"data:{image.mime_type};base64,{image.base64()}" for image in result.images]
        if wish.provider == "openai":
            found.append({"role": "tool", "tool_call_id": wish.id, "content": text})
            pictures += [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        else:
            found.append({"type": "function_call_output", "call_id": wish.id, "output": text})
            pictures += [
                {"type": "input_image", "image_url": url, "detail": "auto"} for url in urls
            ]
    return found + [{"role": "user", "content": pictures}] * bool(pictures)


def _anthropic(wish: Wish, result: ToolResult) -> Json:
    blocks: list[Json] = [{"type": "text", "text": _text(result)}]
    for image in result.images:
        source = {"type": "base64", "media_type": image.mime_type, "data": image.base64()}
        blocks.append({"type": "image", "source": source})
    return {
        "type": "tool_result",
        "tool_use_id": wish.id,
        "content": blocks,
        "is_error": result.is_error,
    }


def _text(result: ToolResult) -> str:
    return result.content if result.content.strip() else "[No output]"  # providers refuse blanks


class Turn(Call[list[Json]]):
    """The calls of one reply. Each waits for the one before, as a test must for an edit."""

    def __init__(self, wanted: list[Wish], start: Callable[[str, Any], Call[ToolResult]]) -> None:
        super().__init__("the tool calls of a reply")
        self._current: Call[ToolResult] | None = None
        threads.workers.submit(lambda: self._run(wanted, start))

    def withdraw(self) -> None:
        if self._current is not None:
            self._current.cancel()

    def _run(self, wanted: list[Wish], start: Callable[[str, Any], Call[ToolResult]]) -> None:
        answered = []
        try:
            for wish in wanted:
                if self.finished:
                    return
                self._current = start(wish.tool, wish.arguments)
                if self.finished:
                    self._current.cancel()
                answered.append((wish, self._current.result()))
            self.finish(messages(answered))
        except Exception as error:
            self.finish(error=error)
