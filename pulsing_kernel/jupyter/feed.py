"""What a view in the browser asks of a node. The other end is labextension/client.ts.

    {"watch": {query: seconds}}  ->  {"key": query, "body" or "error": ...}, whenever it changes
    {"id": 1, "ask": query}      ->  {"id": 1, "body" or "error": ...}

A query is [service, operation, body]; under "watch" it is that list as JSON text. With
`"text": true`, both bodies of an "ask" are JSON text, which keeps what JavaScript would round.
"""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple

import msgspec

from pulsing_kernel.protocol.errors import Code, ServiceError

Json = dict[str, Any]
PERIOD_SECONDS = 0.25
_LONGEST_REST = 10.0  # seconds


class Query(NamedTuple):
    service: str
    operation: str
    body: Any = None


class _Message(msgspec.Struct):
    watch: Annotated[dict[str, float], msgspec.Meta(max_length=64)] | None = None
    id: int = 0
    ask: Query | None = None
    text: bool = False


class NoNode(Exception):
    """There is no node to ask. Watching goes on, since one may start."""


def kernel_id(connection_file: str | None) -> str:
    """What the Jupyter server calls the kernel that has this file."""
    return os.path.basename(connection_file or "").removeprefix("kernel-").removesuffix(".json")


class Feed:
    """Serves one view. Use it from one event loop.

    When replies are large, it refreshes less often, to stay within `share` of a core.
    """

    def __init__(
        self,
        ask: Callable[[Query], Awaitable[Any]],
        send: Callable[[Json], Awaitable[None]],
        share: float,
    ) -> None:
        self._ask = ask
        self._send = send
        self._share = share
        self._earned_at = self._spent = 0.0
        self._watches: dict[tuple[str, float], asyncio.Task[None]] = {}
        self._answers: set[asyncio.Task[None]] = set()

    def receive(self, content: object) -> None:
        """Raises msgspec.DecodeError if `content` is not one of the two messages."""
        message = msgspec.convert(content, _Message)
        if message.ask is not None:
            task = asyncio.create_task(self._answer(message.id, message.ask, message.text))
            self._answers.add(task)
            task.add_done_callback(self._answers.discard)
        if message.watch is not None:
            self._spent = time.thread_time()
            for unwanted in self._watches.keys() - message.watch.items():
                self._watches.pop(unwanted).cancel()
            for key, seconds in message.watch.items() - self._watches.keys():
                query = msgspec.json.decode(key, type=Query)
                self._watches[key, seconds] = asyncio.create_task(self._follow(key, query, seconds))

    def close(self) -> None:
        """Stop watching. What was asked runs to its end, so that no action is left half done."""
        self.receive({"watch": {}})

    async def _answer(self, ident: int, query: Query, text: bool) -> None:
        await self._send({"id": ident, **await self._reply(query, text)})

    async def _follow(self, key: str, query: Query, seconds: float) -> None:
        period, last = max(seconds, PERIOD_SECONDS), None
        while True:
            if (reply := await self._reply(query)) != last:
                await self._send({"key": key, **(last := reply)})
            # On the beat, so that all the watches of a page change it together.
            rest = self._rest()
            await asyncio.sleep(rest + period - (time.monotonic() + rest) % period)

    def _rest(self) -> float:
        """Seconds until this thread is back within its share. It may save up a second's worth."""
        now, spent = time.monotonic(), time.thread_time()
        earned_at = max(self._earned_at, now - 1) + (spent - self._spent) / self._share
        self._earned_at, self._spent = min(earned_at, now + _LONGEST_REST), spent
        return max(self._earned_at - now, 0)

    async def _reply(self, query: Query, text: bool = False) -> Json:
        try:
            if not text:
                return {"body": await self._ask(query)}
            body = await self._ask(query._replace(body=_parse(query.body)))
            return {"body": json.dumps(body, indent=2, ensure_ascii=False)}
        except ServiceError as refusal:
            return {"error": {"code": refusal.code.value, "message": refusal.message}}
        except NoNode as absence:
            return {"error": {"code": "NO_NODE", "message": str(absence)}}


def _parse(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"the body is not JSON text: {error}") from None
