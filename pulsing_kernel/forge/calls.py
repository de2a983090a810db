"""A tool call in flight, and its output so far."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from pulsing_kernel.forge.events import LAST_OUTPUT, Event
from pulsing_kernel.forge.result import MOST_CHARACTERS, ToolResult, shorten
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.transport import interrupts
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.worker_protocol import messages
from pulsing_kernel.worker_protocol.host import Job, WorkerDied
from pulsing_kernel.worker_protocol.payload import Payload, unpack
from pulsing_kernel.worker_protocol.process import lock

_KEPT = 1 << 20  # characters that a reader of the stream may fall behind by


class Transcript:
    """The start and the latest part of some output."""

    def __init__(self) -> None:
        self.size = 0
        self._head = ""
        self._chunks: deque[str] = deque()
        self._kept = 0

    def add(self, text: str) -> None:
        if self.size < MOST_CHARACTERS:
            self._head += text[: MOST_CHARACTERS - self.size]
        if self._chunks and len(self._chunks[-1]) < 1024:
            self._chunks[-1] += text
        else:
            self._chunks.append(text)
        self.size += len(text)
        self._kept += len(text)
        while self._kept - len(self._chunks[0]) > _KEPT:
            self._kept -= len(self._chunks.popleft())

    def last(self, count: int) -> str:
        chunks, size = [], 0
        for chunk in reversed(self._chunks):
            if size >= count:
                break
            chunks.append(chunk)
            size += len(chunk)
        return "".join(reversed(chunks))[max(size - count, 0) :]

    def capped(self) -> str:
        rest = self.last(min(self.size - len(self._head), MOST_CHARACTERS))
        return shorten(self._head + rest, dropped=self.size - len(self._head) - len(rest))


class ToolCall(Job):
    """Its result is a ToolResult, whatever went wrong. Only cancelling it makes it raise."""

    def __init__(self, event: Event, report: Callable[[Event], object], owner: object) -> None:
        super().__init__(event.tool)
        self.event = event
        self.on_cancel: Callable[[], object] | None = None  # for what is not waiting for a worker
        self.aftermath = ""  # what the end of its worker means
        self._transcript: Transcript | None = None
        self._more: Call[None] | None = None
        self._report = report
        self._owner = owner  # a Forge lives while it has calls
        self._began = time.perf_counter()

    def stream(self) -> Output:
        """Its output as it comes, for `for` or `async for`."""
        return Output(self)

    def conclude(self, result: ToolResult, state: str | None = None) -> None:
        with lock:
            if self.finished:
                return
            result.content = shorten(result.content)
            if self._transcript is not None:
                output = self._transcript.capped()
                gap = "\n" if result.content and not output.endswith("\n") else ""
                result.content = output + gap + result.content
            event = self.event
            event.output = result.content[-LAST_OUTPUT:]
            if event.tool in ("Write", "Edit", "apply_patch"):
                event.diff = diff_in(result) or event.diff
            self._record(state or ("error" if result.is_error else "ok"))
            self.finish(result)

    def fail(self, text: str, state: str = "error") -> None:
        self.conclude(ToolResult(text, True), state)

    def on_text(self, text: str, is_log: bool = False) -> None:
        if self.finished:
            return
        if self._transcript is None:
            self._transcript = Transcript()
        self._transcript.add(text)
        self.event.output = self._transcript.last(LAST_OUTPUT)
        self._report(self.event)
        if self._more is not None:
            self._more.finish()

    def on_result(self, result: messages.Result, fds: Sequence[Descriptor]) -> None:
        self.conclude(read_result(result.value, result.arrays, fds))

    def on_error(self, error: ServiceError) -> None:
        if not isinstance(error, WorkerDied):
            return self.fail(f"{self.label} failed: {error.message}")
        text = f"{self.label} did not finish: its worker {error.cause}.{self.aftermath}"
        return self.conclude(
            ToolResult(text, True, {"limit": error.limit} if error.limit else None)
        )

    def withdraw(self) -> None:
        with lock:
            super().withdraw()
            self._record("cancelled")
        if self.on_cancel is not None:
            self.on_cancel()

    def _record(self, state: str) -> None:
        self.event.state, self.event.seconds = state, time.perf_counter() - self._began
        self._report(self.event)
        self._owner = None
        if self._more is not None:
            self._more.finish()


class Output:
    def __init__(self, call: ToolCall) -> None:
        self._call = call
        self._read = 0

    def __iter__(self) -> Iterator[str]:
        with self._interruptible():
            while (step := self._next()) is not None:
                if isinstance(step, str):
                    yield step
                else:
                    step.result()

    async def __aiter__(self) -> AsyncIterator[str]:
        with self._interruptible():
            while (step := self._next()) is not None:
                if isinstance(step, str):
                    yield step
                else:
                    await step

    def __repr__(self) -> str:
        return f"<output of {self._call.label}: use for or async for>"

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """An interrupt cancels the call, even one in the loop's body. A `break` does not."""
        interrupts.guard()
        before = interrupts.raised
        try:
            yield
        except BaseException as error:
            if interrupts.raised != before or not isinstance(error, GeneratorExit):
                self._call.cancel()
            raise

    def _next(self) -> str | Call[None] | None:
        """Text, or what to wait for, or None at the end."""
        call = self._call
        with lock:
            if (transcript := call._transcript) and (unread := transcript.size - self._read):
                text, self._read = transcript.last(unread), transcript.size
                missed = unread - len(text)
                return f"\n[... {missed:,} characters left out ...]\n{text}" if missed else text
            if call.finished:
                return None
            if call._more is None or call._more.finished:
                call._more = Call(call.label, call.source)
            return call._more


def read_result(value: Any, arrays: Any, fds: Sequence[Descriptor]) -> ToolResult:
    try:
        return msgspec.convert(unpack(Payload(value, arrays, fds)) if arrays else value, ToolResult)
    except (msgspec.ValidationError, ServiceError, MemoryError) as error:
        return ToolResult(f"The tool's answer is not valid: {error}", True)


def diff_in(result: ToolResult) -> str | None:
    diff = result.structured.get("diff") if isinstance(result.structured, dict) else None
    return shorten(diff) if isinstance(diff, str) else None
