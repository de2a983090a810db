"""The host's hold on one sandbox: its lifeline to the warden, and what it prints."""

import codecs
import os
import select
import socket
import threading
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from pulsing_kernel.sandbox.spec import Spec, Verdict
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.link import Descriptor

# One lock for every sandbox of a process, so that one's callback may use another.
lock = threading.RLock()
os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


class Reader(Protocol):
    def close(self) -> None: ...


class Place(Protocol):
    """Where a host runs: on the reactor of the user's process, or on the node's event loop."""

    def start(self, preload: list[str], fds: list[Descriptor]) -> None:
        """Have the node fork a warden. It gets the output, the lifeline and any channel."""

    def reader(self, fd: int, read: Callable[[], object]) -> Reader: ...

    def when_writable(self, fd: int, job: Callable[[], object]) -> None: ...

    def later(self, delay: float, job: Callable[[], object]) -> None: ...

    def request(self, sender: str, service: str, operation: str, body: object) -> Call[Any]:
        """Pass a worker's request on to system/core."""


class Sandbox:
    """Starts at once. Its callbacks run under `lock`, and must not block."""

    def __init__(
        self,
        place: Place,
        spec: Spec,
        channel: Descriptor | None,
        on_text: Callable[[str], object],
        on_end: Callable[[Verdict], object],
    ) -> None:
        self.pid: int | None = None
        self.verdict: Verdict | None = None
        self.reason: Verdict | None = None
        self._on_text = on_text
        self._on_end = on_end
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._lifeline, far = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        far.setblocking(True)
        self.output, theirs = map(Descriptor, os.openpty() if spec.terminal else os.pipe())
        os.set_blocking(self.output.fileno(), False)
        self._poller = select.poll()
        self._poller.register(self.output, select.POLLIN)
        fds = [theirs, Descriptor(far.detach()), *([channel] if channel else [])]
        try:
            self._lifeline.send(msgspec.json.encode(spec))
            place.start(_worth_preloading(spec), fds)
        except BaseException:
            self._lifeline.close()
            raise
        with lock:
            self._output: Reader | None = place.reader(self.output.fileno(), self.catch_up)
            self._reader = place.reader(self._lifeline.fileno(), self.hear_warden)

    def kill(self, reason: Verdict | None = None) -> None:
        """End the whole tree. `on_end` follows, with the first reason that was given."""
        with lock:
            if self.verdict is None:
                self.reason = self.reason or reason
                self._lifeline.shutdown(socket.SHUT_WR)

    def catch_up(self) -> bool:
        """Hand over what has been printed, and say whether there was any."""
        with lock:
            if self._output is None or not self._poller.poll(0):
                return False
            try:
                data = os.read(self.output.fileno(), 1 << 16)
            except BlockingIOError:
                return False
            except OSError:  # a terminal's end of file
                data = b""
            if not data:
                self._stop_reading()
            if text := self._decode(data, not data):
                self._on_text(text)
            return bool(data)

    def hear_warden(self) -> None:
        with lock:
            try:
                message = self._lifeline.recv(1 << 16) if self.verdict is None else None
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if message and message.isdigit():
                self.pid = int(message)
            elif message is not None:
                lost = Verdict("ended with its warden, or with its node")
                self._end(msgspec.json.decode(message, type=Verdict) if message else lost)

    def _end(self, verdict: Verdict) -> None:
        for _ in range(64):  # more than a pipe holds
            if not self.catch_up():
                break
        self._stop_reading()
        self._reader.close()
        self._lifeline.close()
        os.close(self.output.detach())
        self.verdict = self.reason or verdict
        self._on_end(self.verdict)

    def _stop_reading(self) -> None:
        if self._output is not None:
            self._output.close()
            self._output = None


def _worth_preloading(spec: Spec) -> list[str]:
    """A worker with packages of its own may have another NumPy among them."""
    module = (spec.entry or "").partition(":")[0]
    return ["numpy"] * (spec.numpy and not spec.site) + [module] * module.startswith(
        "pulsing_kernel."
    )
