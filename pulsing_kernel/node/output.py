"""What actors print: kept in a log, and relayed in batches to the notebook or script."""

import asyncio
import codecs
import os
from collections import deque
from collections.abc import Callable
from typing import Any

from pulsing_kernel.node.peers import Peer

LOG_CHARACTERS = 6 << 20
_BATCH_SECONDS = 0.05
_MOST_BACKLOG = 32 << 20


class Log:
    """The latest output of one actor."""

    def __init__(self) -> None:
        self._chunks: deque[str] = deque()
        self._size = 0

    def add(self, text: str) -> None:
        if self._chunks and len(self._chunks[-1]) < 4096:
            self._chunks[-1] += text
        else:
            self._chunks.append(text)
        self._size += len(text)
        self.shrink(LOG_CHARACTERS)

    def shrink(self, size: int) -> None:
        while self._size > size:
            oldest = self._chunks.popleft()
            if kept := oldest[self._size - size :]:
                self._chunks.appendleft(kept)
            self._size -= len(oldest) - len(kept)

    def tail(self, lines: int | None = None) -> str:
        text = "".join(self._chunks)
        if lines is None:
            return text
        ending = "\n" if text.endswith("\n") else ""
        return "\n".join(text.removesuffix("\n").rsplit("\n", lines)[-lines:]) + ending


class Relay:
    """Carries output to the owner. With no owner listening, the logs are all there is."""

    def __init__(self) -> None:
        self.owner: Peer | None = None
        self._batch: list[tuple[str, int, str, list[str]]] = []

    def add(self, actor: str, cell: int, stream: str, text: str) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        elif stream != "display" and self._batch[-1][:3] == (actor, cell, stream):
            self._batch[-1][3].append(text)
            return
        self._batch.append((actor, cell, stream, [text]))

    def note(self, text: str) -> None:
        """Tell the user about something that happened."""
        self.add("", 0, "stderr", f"{text}\n")
        self.flush()

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch and self.owner and self.owner.link.channel.backlog < _MOST_BACKLOG:
            self.owner.tell("output", [(*head, "".join(texts)) for *head, texts in batch])


class Pipes:
    """Standard output and error for workers. `sink` gets the stream's name and the text."""

    def __init__(self, sink: Callable[[str, str], None]) -> None:
        self.sink = sink
        self.ends: list[int] = []  # to write to
        self._streams: dict[int, tuple[str, Any]] = {}
        for stream in ("stdout", "stderr"):
            reading, writing = os.pipe()
            os.set_blocking(reading, False)
            self.ends.append(writing)
            self._streams[reading] = stream, codecs.getincrementaldecoder("utf-8")("replace")
            asyncio.get_running_loop().add_reader(reading, self._read, reading)

    def close_ends(self) -> None:
        while self.ends:
            os.close(self.ends.pop())

    def catch_up(self) -> None:
        for fd in list(self._streams):
            self._read(fd)

    def close(self) -> None:
        self.close_ends()
        self.catch_up()
        for fd in list(self._streams):
            self._forget(fd)

    def _read(self, fd: int) -> None:
        try:
            data = os.read(fd, 1 << 20)
        except BlockingIOError:
            return
        stream, decoder = self._streams[fd]
        if text := decoder.decode(data, not data):
            self.sink(stream, text)
        if not data:
            self._forget(fd)

    def _forget(self, fd: int) -> None:
        del self._streams[fd]
        asyncio.get_running_loop().remove_reader(fd)
        os.close(fd)
