"""Sends what Python code prints to the node, marked with the cell that caused it.

What C code and child processes write goes to pipes that the node reads.
"""

import io
import sys
import threading
from typing import Any

from pulsing_kernel.runtime.callers import output_flushers
from pulsing_kernel.transport import attachment, interrupts, reactor
from pulsing_kernel.worker import linux

_LONGEST_LINE = 8192
_actor_id = ""


@interrupts.protected
def emit(stream: str, content: Any) -> None:
    """Send text for "stdout" or "stderr", or a message for "display"."""
    if (node := attachment.current) is not None:
        node.tell("output", _actor_id, attachment.current_cell(), stream, content)
        attachment.printed = True
        if node.link.channel.backlog:  # slows a flood, and a crash would lose the backlog
            node.link.channel.wait_flushed(10)


class Stream(io.TextIOBase):
    encoding = "utf-8"
    errors = "backslashreplace"

    def __init__(self, name: str, original: Any) -> None:
        self.name = f"<{name}>"
        self.buffer = original.buffer
        self._stream = name
        self._original = original
        self._pending = ""
        self._lock = threading.RLock()
        self._flush_due = False

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if attachment.current is None or attachment.inherited_key:  # in a forked child
            self._original.write(text)
            self._original.flush()
            return len(text)
        self._pending += text
        if "\n" in text or len(self._pending) > _LONGEST_LINE:
            self.flush()
        else:
            attachment.printed = True
            if not self._flush_due:
                self._flush_due = True
                reactor.current().later(0.05, self._flush_late)
        return len(text)

    def _flush_late(self) -> None:
        self._flush_due = False
        self.flush()

    @interrupts.protected
    def flush(self) -> None:
        if self._pending and not attachment.inherited_key:
            with self._lock:
                text, self._pending = self._pending, ""
                emit(self._stream, text)

    def fileno(self) -> int:
        return int(self._original.fileno())

    def writable(self) -> bool:
        return True

    def reconfigure(self, **settings: object) -> None:
        """Libraries ask for UTF-8 or line buffering this way. Both are so already."""


def capture(actor_id: str) -> None:
    global _actor_id
    _actor_id = actor_id
    linux.line_buffer_c_output()
    streams = [Stream(name, open(fd, "w", buffering=1, closefd=False)) for name, fd in _STANDARD]  # noqa: SIM115
    sys.stdout, sys.stderr = streams

    def deliver() -> None:
        for stream in streams:
            stream.flush()
            stream.buffer.flush()
        attachment.printed = False
        if attachment.current is not None:
            attachment.current.request("flush", _actor_id).result()

    output_flushers.append(deliver)


_STANDARD = ("stdout", 1), ("stderr", 2)


def release() -> None:
    """Hand the streams back before exit, when the reactor can no longer be relied on."""
    sys.stdout.flush()
    sys.stderr.flush()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
