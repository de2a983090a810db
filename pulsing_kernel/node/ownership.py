"""Who owns the node, and what is left when they go."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

from pulsing_kernel.node.memory import Memory
from pulsing_kernel.node.output import Relay
from pulsing_kernel.node.peers import Peer
from pulsing_kernel.node.registry import Record
from pulsing_kernel.node.supervisor import Supervisor
from pulsing_kernel.transport.linux import open_pidfd

_FIRST_OWNER_SECONDS = 30


class Ownership:
    def __init__(
        self, supervisor: Supervisor, memory: Memory, relay: Relay, shut_down: Callable[[], object]
    ) -> None:
        self._supervisor = supervisor
        self._memory = memory
        self._relay = relay
        self._shut_down = shut_down
        self.departures: list[Callable[[], object]] = []  # told when an owner has gone
        self._about: dict[str, Any] = {}
        self._keep_seconds = 0.0
        self._lost_at: float | None = None
        self._timer = asyncio.get_running_loop().call_later(_FIRST_OWNER_SECONDS, shut_down)

    def claim(self, peer: Peer, about: dict[str, Any], keep_seconds: float) -> None:
        """`keep_seconds` is how long kept things wait for the next owner; 0 if none can come."""
        previous, self._relay.owner = self._relay.owner, peer
        if previous is not None:  # its end has not been noticed yet
            previous.close()
            self._drop_what_is_not_kept()
        self._about, self._keep_seconds, self._lost_at = (
            {**about, "pid": peer.pid},
            keep_seconds,
            None,
        )
        self._timer.cancel()
        self._watch(peer)

    def on_peer_end(self, peer: Peer) -> None:
        if peer is not self._relay.owner:
            return
        self._relay.owner, self._lost_at = None, time.monotonic()
        if self._keep_seconds and self._drop_what_is_not_kept():
            self._timer = asyncio.get_running_loop().call_later(self._keep_seconds, self._shut_down)
        else:
            self._shut_down()

    def describe(self) -> dict[str, Any]:
        gone = None if self._lost_at is None else round(time.monotonic() - self._lost_at, 1)
        return {**self._about, "gone_secs": gone}

    def _watch(self, peer: Peer) -> None:
        """A child of the owner may hold its socket open, so watch the process too."""
        loop = asyncio.get_running_loop()
        try:
            pidfd = open_pidfd(peer.pid)
        except OSError:  # Linux before 5.3
            return

        def on_exit() -> None:
            loop.remove_reader(pidfd)
            os.close(pidfd)
            peer.catch_up()
            peer.close()

        loop.add_reader(pidfd, on_exit)

    def _drop_what_is_not_kept(self) -> bool:
        """Say whether anything remains. What a kept actor spawned is kept with it."""
        kept: set[Record] = set()
        hosts: set[Peer | None] = set()
        for record in list(self._supervisor.registry.living.values()):  # parents come first
            if record.wanted != "stop" and (record.options.keep or record.parent in hosts):
                kept.add(record)
                hosts.add(record.life.host)
            else:
                self._supervisor.stop(record, 0, "ended with its kernel")
        self._memory.clear(kept_too=False)
        for callback in self.departures:
            callback()
        return bool(kept or self._memory.published)
