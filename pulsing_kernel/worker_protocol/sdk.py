"""The worker's side of the protocol, in Python. Calls run one at a time, on the main thread."""

import itertools
import os
import pkgutil
import queue
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextvars import Context
from typing import Any, NamedTuple, NoReturn

import msgspec

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport import interrupts, reactor
from pulsing_kernel.transport.call import PATIENCE, Call
from pulsing_kernel.transport.event_loops import EventLoops
from pulsing_kernel.worker_protocol import frames, messages
from pulsing_kernel.worker_protocol.payload import Payload, descriptors_in, pack, unpack

_LONGEST_TEXT = 1 << 20
_decoder = msgspec.json.Decoder(messages.FromHost)
_loops = EventLoops()


class Offer(NamedTuple):
    """What a worker's entry point makes of the `hello`. An operation gets a call's body."""

    operations: Mapping[str, Callable[[Any], Any]]
    health: Callable[[], Any] | None = None
    about: Any = None
    implementation: str | None = None  # None: what the host expects
    schema_hash: str | None = None


def output(text: str) -> None:
    """Stream text to whoever made the call in hand."""
    for start in range(0, len(text), _LONGEST_TEXT):
        _server.stream(text[start : start + _LONGEST_TEXT])


def request(service: str, operation: str, body: object = None) -> Call[Any]:
    """Call a service that the worker was granted."""
    return _server.request(service, operation, body)


def event_loop() -> Any:
    """The loop that all calls share. Threads that they start have none."""
    return _loops.get() if threading.current_thread() is threading.main_thread() else None


def complete(coroutine: Any, context: Context | None = None) -> Any:
    """Run a coroutine in that loop."""
    task = event_loop().create_task(coroutine, context=context)
    try:
        return event_loop().run_until_complete(task)
    finally:
        task.cancel()


class Service:
    """Its attributes are a granted service's operations, and keyword arguments are the body."""

    def __init__(self, service: str) -> None:
        self._service = service

    def __getattr__(self, operation: str) -> Callable[..., Call[Any]]:
        if operation.startswith("_"):
            raise AttributeError(operation)
        return lambda **body: request(self._service, operation, body)

    def __repr__(self) -> str:
        return f"<service {self._service}>"


def serve(sock: socket.socket, entry: str) -> NoReturn:
    """Answer the host until it says to stop. `entry` is "module:function"."""
    global _server
    _server = _Server(sock, entry)
    _server.run()


class _Server:
    def __init__(self, sock: socket.socket, entry: str) -> None:
        self._entry = entry
        self._offer = Offer({})
        self._jobs: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._running: int | None = None
        self._cancelled = -1
        self._asked: dict[int, Call[Any]] = {}
        self._ids = itertools.count(1)
        self._wire = frames.Wire(
            sock, _decoder, self._on_message, lambda _: os._exit(0), reactor.current().when_writable
        )
        self._source = reactor.Source(self._wire.fd, self._wire.read)
        signal.signal(signal.SIGINT, self._on_interrupt)

    @property
    def finished(self) -> bool:
        return not self._jobs.empty()

    @interrupts.protected
    def run(self) -> NoReturn:
        while not self._wire.broken:
            self._source.attend(self, PATIENCE)
            if self._jobs.empty():
                self._source.release()
            if not self._answer(*self._jobs.get()):
                break
        os._exit(0)

    def stream(self, text: str) -> None:
        frame = frames.encode(messages.Output(self._running or 0, _valid(text)))
        with self._wire.writing:  # another thread's output must not follow the reply
            if self._running:
                self._wire.post(frame)
        self._wire.wait_flushed(60)

    def request(self, service: str, operation: str, body: object) -> Call[Any]:
        call: Call[Any] = Call(f"{service} {operation}", self._source)
        if (payload := pack(body, lend=False)).arrays:
            raise ServiceError(Code.INVALID_ARGUMENT, "a request to a service carries no arrays")
        with self._wire.writing:
            ident = next(self._ids)
            frame = frames.encode(messages.Request(ident, service, operation, payload.value))
            self._asked[ident] = call
            self._wire.post(frame)
        return call

    def _answer(self, message: Any, fds: Any) -> bool:
        if type(message) is messages.Shutdown:
            return False
        self._running = ident = getattr(message, "id", 0)
        try:
            reply, fds = self._work(message, fds), ()
            if type(getattr(reply, "value", None)) is Payload:
                reply.value, reply.arrays, fds = reply.value
            try:
                frame = frames.encode(reply)
            except TypeError:
                reply.value, reply.arrays, fds = pack(reply.value, lend=False)
                frame = frames.encode(reply)
        except BaseException as error:
            frame, fds = frames.encode(_describe(ident, error)), ()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except Exception:  # the worker's code has closed or replaced it
                pass
        with self._wire.writing:
            self._running = None
            self._wire.post(frame, fds)
        return True

    @interrupts.exposed
    def _work(self, message: Any, fds: Any) -> Any:
        if self._running == self._cancelled:
            raise KeyboardInterrupt
        if type(message) is messages.Call:
            if (operation := self._offer.operations.get(message.operation)) is None:
                raise ServiceError(Code.NOT_FOUND, f"there is no operation {message.operation!r}")
            body = message.body
            if message.arrays:
                body = unpack(Payload(body, message.arrays, fds), trusted=True)
            return messages.Result(message.id, operation(body))
        if type(message) is messages.Health:
            return messages.Result(message.id, self._offer.health() if self._offer.health else True)
        offer = self._offer = pkgutil.resolve_name(self._entry)(message)
        return messages.Ready(
            messages.VERSION,
            message.service,
            message.schema_hash if offer.schema_hash is None else offer.schema_hash,
            message.implementation if offer.implementation is None else offer.implementation,
            message.capabilities,
            list(offer.operations),
            pack(offer.about).value,
        )

    def _on_message(self, message: Any) -> None:
        if type(message) is messages.Call:
            fds = self._wire.take(descriptors_in(message.arrays)) if message.arrays else ()
            self._jobs.put((message, fds))
        elif type(message) is messages.Cancel:
            self._cancelled = message.id
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        elif type(message) is messages.Result:
            self._asked.pop(message.id).finish(message.value)
        elif type(message) is messages.Error:
            self._asked.pop(message.id).finish(error=ServiceError(message.code, message.message))
        else:
            self._jobs.put((message, ()))

    def _on_interrupt(self, number: int, frame: Any) -> None:
        if self._running == self._cancelled:
            interrupts.on_sigint(number, frame)


def _describe(ident: int, error: BaseException) -> messages.Error:
    if isinstance(error, ServiceError):
        code, text = error.code, error.message
    else:
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        code, text = Code.INTERNAL, "".join(traceback.format_exception(None, error, trace))
    return messages.Error(ident, code, _valid(str(text)[-_LONGEST_TEXT:]))


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


_server: _Server
