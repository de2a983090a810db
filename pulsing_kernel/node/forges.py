"""What the node knows of the Forges in attached processes: a mirror, and the prompts that wait."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from pulsing_kernel.node.peers import Peer
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.sandbox import homes
from pulsing_kernel.transport.link import Request

Json = dict[str, Any]

_MOST_EVENTS = 1000
_MOST_BYTES = 4 << 20  # of the events that are kept, so that any reply fits
_NOBODY = "it needs approval, and there is nobody to ask"


class Entry(NamedTuple):
    sequence: int
    asking: bool
    data: bytes


class Forges:
    """Each public method with a `peer` is something that a Forge's process tells or asks."""

    def __init__(self, publish: Callable[[Forges], Coroutine[Any, Any, object]]) -> None:
        self.events: dict[str, Entry] = {}  # oldest change first
        self.sequence = 0
        self._bytes = 0
        self._forges: dict[str, tuple[Peer, Json]] = {}
        self._prompts: dict[str, tuple[Request, bool]] = {}  # and whether a callback answers too
        self._attended_until = 0.0
        self._first: Peer | None = None
        self._published = asyncio.create_task(publish(self))

    def name(self, peer: Peer, request: Request, number: int) -> None:
        """An id for that process's Forge of that number, once the service is in the directory."""
        first = self._first = self._first if self._first and self._first.alive else peer
        name = f"forge-{number}" if peer is first else f"forge-{peer.pid}-{number}"
        self._published.add_done_callback(lambda _: request.answer(name))

    def update(
        self, peer: Peer, request: Request, forge: str, about: Json | None, events: list[Any]
    ) -> None:
        """`about` is None for a Forge that has closed."""
        self._forges[forge] = peer, about or {}
        for ident, asking, data in events:
            self._forget(ident)
            self.sequence += 1
            self.events[ident] = Entry(self.sequence, asking, data)
            self._bytes += len(data)
            if not asking and ident in self._prompts:
                self.answer(ident, False, "")
        for ident in [ident for ident, entry in self.events.items() if not entry.asking]:
            if len(self.events) <= _MOST_EVENTS and self._bytes <= _MOST_BYTES:
                break
            self._forget(ident)

    def ask(self, peer: Peer, request: Request, ident: str, has_callback: bool) -> None:
        self._prompts[ident] = request, has_callback
        self._deny_unattended()

    def attend(self, seconds: float) -> None:
        self._attended_until = max(self._attended_until, time.monotonic() + seconds)
        asyncio.get_running_loop().call_later(seconds + 0.01, self._deny_unattended)

    def answer(self, ident: str, allowed: bool, reason: str) -> None:
        if ident not in self._prompts:
            raise ServiceError(Code.NOT_FOUND, f"the call {ident} is not waiting for an answer")
        self._prompts.pop(ident)[0].answer((allowed, reason))

    def on_peer_end(self, peer: Peer) -> None:
        """A process that was killed could not remove its Forges' home folders."""
        for owner, about in self._forges.values():
            if owner is peer and about:
                homes.remove(about["home"])

    def open(self) -> dict[str, tuple[Peer, Json]]:
        """Those that are left, once the closed ones and their events have been dropped."""
        for forge, (peer, about) in list(self._forges.items()):
            if not (peer.alive and about):
                del self._forges[forge]
                for ident in [ident for ident in self.events if ident.startswith(f"{forge}/")]:
                    self._forget(ident)
                    self._prompts.pop(ident, None)
        return self._forges

    def find(self, forge: str | None) -> tuple[Peer, Json]:
        forges = self.open()
        if forge is None and len(forges) > 1:
            raise ServiceError(Code.INVALID_ARGUMENT, f"say which forge: {', '.join(forges)}")
        if (name := forge or next(iter(forges), "")) not in forges:
            what = f"{name!r}.{nearest(name, list(forges))}" if name else "open."
            raise ServiceError(Code.NOT_FOUND, f"there is no Forge {what}")
        return forges[name]

    def asking(self, forge: str) -> int:
        return sum(ident.startswith(f"{forge}/") for ident in self._prompts)

    def _forget(self, ident: str) -> None:
        if entry := self.events.pop(ident, None):
            self._bytes -= len(entry.data)

    def _deny_unattended(self) -> None:
        if time.monotonic() >= self._attended_until:
            for ident in [ident for ident, (_, covered) in self._prompts.items() if not covered]:
                self.answer(ident, False, _NOBODY)
