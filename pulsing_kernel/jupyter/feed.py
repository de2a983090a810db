"""What a view in the browser asks of a node. The other end is labextension/client.ts.

    {"watch": {query: seconds}}  ->  {"key": query, "body" or "error": ...}, whenever it changes
    {"id": 1, "ask": query}      ->  {"id": 1, "body" or "error": ...}

A query is [service, operation, body]; under "watch" it is that list as JSON text.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple

import msgspec

from pulsing_kernel.protocol.errors import ServiceError

Json = dict[str, Any]
PERIOD_SECONDS = 0.25
_REST = 3  # times as long as the last answer took, so that a large node is not kept busy


class Query(NamedTuple):
    service: str
    operation: str
    body: Any = None


class _Message(msgspec.Struct):
    watch: Annotated[dict[str, float], msgspec.Meta(max_length=64)] | None = None
    id: int = 0
    ask: Query | None = None


class NoNode(Exception):
    """There is no node to ask. Watching goes on, since one may start."""


class Feed:
    """Serves one view. Use it from one event loop."""

    def __init__(
        self, ask: Callable[[Query], Awaitable[Any]], send: Callable[[Json], Awaitable[None]]
    ) -> None:
        self._ask = ask
        self._send = send
        self._watches: dict[tuple[str, float], asyncio.Task[None]] = {}
        self._answers: set[asyncio.Task[None]] = set()

    def receive(self, content: object) -> None:
        """Raises msgspec.ValidationError if `content` is not one of the two messages."""
        message = msgspec.convert(content, _Message)
        if message.ask is not None:
            task = asyncio.create_task(self._answer(message.id, message.ask))
            self._answers.add(task)
            task.add_done_callback(self._answers.discard)
        if message.watch is not None:
            for unwanted in self._watches.keys() - message.watch.items():
                self._watches.pop(unwanted).cancel()
            for key, seconds in message.watch.items() - self._watches.keys():
                query = msgspec.json.decode(key, type=Query)
                self._watches[key, seconds] = asyncio.create_task(self._follow(key, query, seconds))

    def close(self) -> None:
        """Stop watching. What was asked runs to its end, so that no action is left half done."""
        self.receive({"watch": {}})

    async def _answer(self, ident: int, query: Query) -> None:
        await self._send({"id": ident, **await self._reply(query)})

    async def _follow(self, key: str, query: Query, seconds: float) -> None:
        period, last = max(seconds, PERIOD_SECONDS), None
        while True:
            began = time.monotonic()
            if (reply := await self._reply(query)) != last:
                await self._send({"key": key, **(last := reply)})
            now = time.monotonic()
            # On the beat, so that all the watches of a page change it together.
            await asyncio.sleep(max(period - now % period, min((now - began) * _REST, 5)))

    async def _reply(self, query: Query) -> Json:
        try:
            return {"body": await self._ask(query)}
        except ServiceError as refusal:
            return {"error": {"code": refusal.code.value, "message": refusal.message}}
        except NoNode as absence:
            return {"error": {"code": "NO_NODE", "message": str(absence)}}
