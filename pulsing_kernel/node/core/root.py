"""The path of every request: check it, find its service, run it, record it, answer it."""

import asyncio
import time
import traceback
from collections.abc import Callable
from types import CoroutineType
from typing import Any

import msgspec

from pulsing_kernel.node.core import legacy, parsing
from pulsing_kernel.node.core.audit import Audit
from pulsing_kernel.node.core.context import Caller, Context, LongWork, continue_trace
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.core.operations import Operations, internal_error
from pulsing_kernel.node.core.service import Service, State
from pulsing_kernel.protocol.envelope import Refusal, Reply
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.protocol.manifest import Access, Exposure, Operation
from pulsing_kernel.protocol.wire import JSON, PYTHON_PATH, ROOT_PATH

Respond = Callable[..., object]  # gets the frames, and any file descriptors that go with them
Outcome = bytes | ServiceError

REMOTE_RATE = 2000  # requests a second for each remote principal, and as many in a burst
_PATHS = {ROOT_PATH.encode(): ROOT_PATH, PYTHON_PATH.encode(): PYTHON_PATH}
_encode = msgspec.json.Encoder().encode


class Root:
    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.operations = Operations()
        self.audit = Audit()
        self._allowance: dict[str, tuple[float, float]] = {}

    def receive(
        self, frames: list[bytes], caller: Caller, respond: Respond, fds: list[Any] | None = None
    ) -> None:
        """Handle one message. `respond` is called exactly once, now or later."""
        context = Context(caller, "", attached=fds)
        path = _PATHS.get(frames[0]) if len(frames) > 1 and len(frames[0]) < 64 else None
        frames = frames[1:] if path else frames

        def answer(outcome: Outcome) -> None:
            reply = Reply(context.request_id, context.version, context.traceparent)
            if isinstance(outcome, ServiceError):
                reply.error = Refusal(outcome.code, outcome.message, context.trace_id)
                outcome = b"null"
            elif context.reply_type != JSON:
                reply.content_type = context.reply_type
                respond([_encode(reply), outcome], *[context.attached] * (fds is not None))
                return
            respond([_encode(reply), outcome])

        finish: Callable[[Outcome], object] = answer
        try:
            envelope = parsing.envelope(frames, context) if path != PYTHON_PATH else None
            if envelope is None:
                exchange = legacy.Exchange(path or ROOT_PATH, respond)
                finish = exchange.answer
                body, content_type = exchange.translate(frames[0], context), JSON
            else:
                body, content_type = b"".join(frames[1:]), envelope.content_type
        except ServiceError as error:
            context.traceparent = context.traceparent or continue_trace(None)
            self.audit.record(context, error.code, False)
            finish(error)
        else:
            self.dispatch(context, body, content_type, finish)

    def dispatch(
        self, context: Context, body: bytes, content_type: str, finish: Callable[[Outcome], object]
    ) -> None:
        service: Service | None = None
        operation: Operation | None = None

        def conclude(value: Any, error: BaseException | None) -> None:
            outcome = self._outcome(context, operation, value, error)
            refused = outcome.code if isinstance(outcome, ServiceError) else None
            if service is not None:
                service.requests += 1
                service.refusals += refused is not None
            self.audit.record(
                context, refused or "OK", bool(operation and operation.access != Access.READ)
            )
            finish(outcome)

        try:
            self._admit_caller(context)
            service = self.directory.get(context.target)
            context.version = service.manifest.version
            operation = self._admit(service, context)
            context.content_type = content_type
            request = parsing.body(operation, body, content_type)
            value = service.component.handle(operation.name, request, context)
        except Exception as error:
            return conclude(None, error)
        if type(value) is not CoroutineType and not isinstance(value, asyncio.Future):
            return conclude(value, None)
        return self._follow(service, context, value, conclude)

    def _admit_caller(self, context: Context) -> None:
        caller = context.caller
        if caller.access is None:
            raise ServiceError(Code.PERMISSION_DENIED, "this key has been revoked")
        if context.deadline is not None and context.deadline <= time.time():
            raise ServiceError(
                Code.DEADLINE_EXCEEDED, "the deadline passed before the request came"
            )
        if caller.remote:
            now = time.monotonic()
            left, then = self._allowance.get(caller.principal, (REMOTE_RATE, now))
            left = min(left + (now - then) * REMOTE_RATE, REMOTE_RATE)
            if left < 1:
                raise ServiceError(Code.RESOURCE_EXHAUSTED, f"over {REMOTE_RATE} requests a second")
            self._allowance[caller.principal] = left - 1, now

    def _admit(self, service: Service, context: Context) -> Operation:
        caller, name = context.caller, f"{context.target} {context.operation}"
        if caller.remote and service.manifest.exposure == Exposure.LOCAL_ONLY:
            raise ServiceError(
                Code.PERMISSION_DENIED, f"{context.target} is for local callers only"
            )
        if (operation := service.operations.get(context.operation)) is None:
            guess = nearest(context.operation, list(service.operations))
            message = f"{context.target} has no operation {context.operation!r}.{guess}"
            raise ServiceError(Code.NOT_FOUND, message)
        if caller.remote and operation.local_only:
            raise ServiceError(Code.PERMISSION_DENIED, f"{name} is for local callers only")
        if caller.access is None or not caller.access.covers(operation.access):
            raise ServiceError(
                Code.PERMISSION_DENIED, f"{name} needs a grant of {operation.access}"
            )
        node = self.directory.state
        if node != State.READY and not (operation.while_draining and node != State.STOPPED):
            raise ServiceError(Code.UNAVAILABLE, f"the node is {node}")
        if service.state != State.READY:
            why = "" if caller.remote or not service.health.detail else f": {service.health.detail}"
            raise ServiceError(Code.UNAVAILABLE, f"{context.target} is {service.state}{why}")
        if missing := self.directory.missing_dependency(service):
            raise ServiceError(
                Code.UNAVAILABLE, f"{context.target} needs {missing}, which is not Ready"
            )
        if service.busy[operation.name] >= operation.max_concurrency:
            message = f"{name} is at its limit of {operation.max_concurrency} requests at once"
            raise ServiceError(Code.RESOURCE_EXHAUSTED, message)
        limit = time.time() + operation.timeout_secs
        context.hurried = context.deadline is not None and context.deadline < limit
        context.deadline = min(context.deadline or limit, limit)
        return operation

    def _follow(
        self,
        service: Service,
        context: Context,
        work: Any,
        conclude: Callable[[Any, BaseException | None], None],
    ) -> None:
        """Answer when the handler does, or at the deadline, even if it ignores being cancelled."""
        task = asyncio.ensure_future(work)
        answered = False

        def once(value: Any, error: BaseException | None) -> None:
            nonlocal answered
            if not answered:
                answered = True
                conclude(value, error)

        def expire() -> None:
            message = f"{context.target} {context.operation} did not finish in time"
            once(None, ServiceError(Code.DEADLINE_EXCEEDED, message))
            task.cancel("deadline")

        def done(_: object) -> None:
            timer.cancel()
            service.busy[context.operation] -= 1
            service.in_flight.discard(task)
            if task.cancelled():
                once(None, ServiceError(Code.UNAVAILABLE, f"{context.target} stopped meanwhile"))
            else:
                once(None if task.exception() else task.result(), task.exception())

        timer = asyncio.get_running_loop().call_later((context.deadline or 0) - time.time(), expire)
        service.busy[context.operation] += 1
        service.in_flight.add(task)
        task.add_done_callback(done)

    def _outcome(
        self, context: Context, operation: Operation | None, value: Any, error: BaseException | None
    ) -> Outcome:
        try:
            if error is not None or operation is None:
                raise error or AssertionError
            if isinstance(value, LongWork):
                if not operation.returns_handle:
                    raise TypeError(f"{operation.name} does not declare an operation handle")
                value = self.operations.start(context, value).describe()
            body = _encode(value)
        except ServiceError as refusal:
            return internal_error(context) if refusal.code == Code.INTERNAL else refusal
        except Exception as unexpected:
            unexpected.add_note(
                f"In {context.target} {context.operation}, trace {context.trace_id}"
            )
            traceback.print_exception(unexpected)
            return internal_error(context)
        if len(body) > operation.max_reply_bytes:
            message = (
                f"the reply is {len(body):,} bytes, and the limit is {operation.max_reply_bytes:,}"
            )
            return ServiceError(Code.RESOURCE_EXHAUSTED, message)
        return body
