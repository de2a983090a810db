"""Hosting sandboxed workers in the user's process. The node starts them; calls bypass it."""

from collections.abc import Callable
from typing import Any

from pulsing_kernel.client import session
from pulsing_kernel.protocol import wire
from pulsing_kernel.transport import reactor
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.link import Descriptor


class _Surroundings:
    def start(self, preload: list[str], fds: list[Descriptor]) -> None:
        session.node().tell("sandbox", preload, attached=fds)

    def reader(self, fd: int, read: Callable[[], object]) -> reactor.Source:
        source = reactor.Source(fd, read)
        source.release()
        return source

    def when_writable(self, fd: int, job: Callable[[], object]) -> None:
        reactor.current().when_writable(fd, job)

    def later(self, delay: float, job: Callable[[], object]) -> None:
        reactor.current().later(delay, job)

    def request(self, sender: str, service: str, operation: str, body: object) -> Call[Any]:
        frames = wire.encode_request(service, operation, body, None, None)[1]
        return session.node().request(
            "sandboxed", sender, service, frames, open=lambda reply, _: wire.decode_reply(reply)
        )


surroundings = _Surroundings()
