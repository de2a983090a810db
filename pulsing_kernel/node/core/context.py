"""Who is asking, and what a handler knows about its request."""

import os
import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from pulsing_kernel.protocol.manifest import Access
from pulsing_kernel.protocol.wire import JSON

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-([0-9a-f]{2})")


class Caller(NamedTuple):
    """As the transport identified it."""

    principal: str
    access: Access | None  # None for a key that is no longer listed
    pid: int | None  # None for a remote caller

    @classmethod
    def local(cls, pid: int) -> Caller:
        return cls(f"local:{pid}", Access.ADMIN, pid)

    @property
    def remote(self) -> bool:
        return self.pid is None


def continue_trace(traceparent: str | None) -> str:
    """A W3C traceparent for the root's span, in the caller's trace if that is valid."""
    digits = os.urandom(24).hex()
    if traceparent and (match := _TRACEPARENT.fullmatch(traceparent)):
        return f"00-{match[1]}-{digits[32:]}-{match[2]}"
    return f"00-{digits[:32]}-{digits[32:]}-00"


@dataclass
class Context:
    """A handler is cancelled, as an asyncio task, when its deadline passes."""

    caller: Caller
    traceparent: str
    request_id: str | None = None
    target: str = ""
    operation: str = ""
    tracestate: str | None = None
    deadline: float | None = None  # Unix seconds
    hurried: bool = False  # the caller's deadline is shorter than the operation's own timeout
    version: str | None = None
    content_type: str = JSON
    reply_type: str = JSON
    # File descriptors of arrays: the request's, then the reply's. None if the transport has none.
    attached: list[Any] | None = None

    @property
    def trace_id(self) -> str:
        return self.traceparent[3:35]

    def describe(self) -> dict[str, Any]:
        return {
            "request_id": self.request_id,
            "principal": self.caller.principal,
            "origin": "remote" if self.caller.remote else "local",
            "access": self.caller.access,
            "deadline_unix_ms": int(self.deadline * 1000) if self.deadline else None,
            "traceparent": self.traceparent,
            "tracestate": self.tracestate,
        }


class LongWork(NamedTuple):
    """What a handler returns to have the caller get an operation handle."""

    run: Callable[[], Coroutine[Any, Any, Any]]
    cancellable: bool = True
