"""One life of a worker, as its host sees it. Whatever breaks the protocol ends it."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.sandbox.spec import Spec, Verdict, amount
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.link import Descriptor, socket_pair
from pulsing_kernel.transport.reactor import Source
from pulsing_kernel.worker_protocol import frames, messages
from pulsing_kernel.worker_protocol.frames import Violation
from pulsing_kernel.worker_protocol.payload import descriptors_in
from pulsing_kernel.worker_protocol.process import Place, Sandbox, lock

_MOST_REQUESTS = 64  # of the worker's own, at a time
_MOST_UNREAD = 4 * frames.MAX_BYTES
_EXIT_SECONDS = 0.5  # between the end of its socket and the end of a process that is crashing
_FRAME_COST = 64  # counted as output, so that a flood of empty messages meets the limit too
_decoder = msgspec.json.Decoder(messages.FromWorker)


class Owner(Protocol):
    def on_ready(self, ready: messages.Ready) -> None: ...

    def on_reply(self, reply: Any, fds: Sequence[Descriptor]) -> None: ...

    def on_text(self, text: str, is_log: bool) -> None: ...

    def on_end(self, verdict: Verdict) -> None: ...


class Connection:
    def __init__(self, place: Place, spec: Spec, hello: messages.Hello, owner: Owner) -> None:
        self.ready = False
        self.open = True
        self._place = place
        self._spec = spec
        self._hello = hello
        self._owner = owner
        self._outstanding: int | None = None
        self._printed = 0
        self._last_request = 0
        self._requests = 0
        frame = frames.encode(hello)
        near, far = socket_pair()
        self._wire = frames.Wire(near, _decoder, self._receive, self._on_eof, place.when_writable)
        try:
            self.sandbox = Sandbox(place, spec, far, self._on_log, self._on_end)
        except BaseException:
            self._wire.close()
            raise
        self._reader = place.reader(self._wire.fd, self._read)
        self.source = self._reader if isinstance(self._reader, Source) else None
        self._wire.post(frame)

    def ask(self, ident: int, frame: bytearray, fds: Sequence[Descriptor]) -> None:
        self._outstanding, self._printed = ident, 0
        self._wire.post(frame, fds)

    def tell(self, message: messages.Message) -> None:
        self._wire.post(frames.encode(message))

    def kill(self, cause: str, limit: str | None = None) -> None:
        """Listen no more, and end the whole tree."""
        self._hang_up()
        self.sandbox.kill(Verdict(cause, limit))

    def _read(self) -> bool:
        with lock:
            return self.open and self._wire.read()

    def _receive(self, message: Any) -> None:
        kind = type(message)
        if not self.open:
            return
        if kind is messages.Request:
            self._serve(message)
        elif not self.ready:
            self._shake_hands(message)
        elif kind is messages.Ready:
            raise Violation("sent a second `ready`")
        elif message.id != self._outstanding:
            raise Violation("sent a reply to no outstanding request")
        elif kind is messages.Output:
            self._on_text(message.text, False)
        else:
            arrays = kind is messages.Result and message.arrays
            fds = self._wire.take(descriptors_in(arrays)) if arrays else ()
            self.sandbox.catch_up()
            if self.open:
                self._outstanding = None
                self._owner.on_reply(message, fds)

    def _shake_hands(self, ready: Any) -> None:
        if type(ready) is messages.Error and not ready.id:
            raise Violation(f"could not load: {ready.message}")
        if type(ready) is not messages.Ready:
            raise Violation(f"sent `{type(ready).__name__.lower()}` before `ready`")
        for field in ("protocol", "service", "schema_hash", "implementation", "capabilities"):
            ours, theirs = getattr(self._hello, field), getattr(ready, field)
            if (set(ours) != set(theirs)) if field == "capabilities" else ours != theirs:
                raise Violation(
                    f"failed the handshake: its {field} is {theirs!r:.200}, not {ours!r}"
                )
        if missing := set(self._hello.operations) - set(ready.operations):
            raise Violation(f"failed the handshake: it lacks {', '.join(sorted(missing))}")
        self.ready = True
        self.sandbox.hear_warden()
        self.sandbox.catch_up()
        self._owner.on_ready(ready)

    def _serve(self, request: messages.Request) -> None:
        if request.id <= self._last_request:
            raise Violation("used a request id twice, or out of order")
        if self._wire.backlog > _MOST_UNREAD:
            raise Violation("does not read the replies to its requests")
        self._last_request = request.id
        self._requests += 1
        service, operation = request.service, request.operation
        call: Call[Any] = Call()
        try:
            if not {service, f"{service}/{operation}"} & set(self._spec.services):
                hint = f"this worker was not granted {service:.100} {operation:.100}"
                raise ServiceError(Code.PERMISSION_DENIED, f"{hint}: see Allow(services=[...])")
            if self._requests > _MOST_REQUESTS:
                raise ServiceError(
                    Code.RESOURCE_EXHAUSTED, f"over {_MOST_REQUESTS} requests at once"
                )
            call = self._place.request(self._hello.service, service, operation, request.body)
        except ServiceError as refusal:
            call.finish(error=refusal)
        call.watch(lambda: self._answer(request.id, call))

    def _answer(self, ident: int, call: Call[Any]) -> None:
        with lock:
            self._requests -= 1
            try:
                self.tell(messages.Result(ident, call.result()))
            except ServiceError as refusal:
                self.tell(messages.Error(ident, refusal.code, refusal.message))

    def _on_log(self, text: str) -> None:
        self._on_text(text, True)

    def _on_text(self, text: str, is_log: bool) -> None:
        self._printed += len(text) if is_log else max(len(text), _FRAME_COST)
        self._owner.on_text(text, is_log)
        if self._printed > (most := self._spec.limits.output):
            self.kill(f"printed more than its output limit of {amount(most)}", "output")

    def _on_eof(self, violation: Violation | None) -> None:
        if violation is not None:
            self.kill(str(violation))
        elif self.open:
            self._hang_up()
            self._place.later(_EXIT_SECONDS, lambda: self.kill("closed its socket"))

    def _hang_up(self) -> None:
        if self.open:
            self.open = False
            self._reader.close()

    def _on_end(self, verdict: Verdict) -> None:
        self._owner.on_end(self._last_words() or verdict)

    def _last_words(self) -> Verdict | None:
        """A reply that was sent before the end still counts."""
        for _ in range(64):
            if not self._read():
                break
        self._hang_up()
        self._wire.close()
        return self.sandbox.reason
