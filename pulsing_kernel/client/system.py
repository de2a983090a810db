"""A node's control plane, as its callers see it."""

import json
from collections.abc import Callable, Generator
from typing import Any, Self

from pulsing_kernel.client import session, tracing
from pulsing_kernel.protocol import wire
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport import reactor
from pulsing_kernel.transport.call import Call, Raised, current_job

Opener = Callable[..., Any]  # gets the reply's frames, and any file descriptors
_LATE_SECONDS = 0.25  # for the node's own refusal to arrive after a deadline


class Ready:
    """Lets an object that needs no waiting be awaited all the same."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self


class System(Ready):
    """One node. `pk.system()` is this process's, and `pk.connect` gives another."""

    def request(
        self,
        service: str,
        operation: str,
        body: object = None,
        timeout: float | None = None,
        *,
        traceparent: str | None = None,
    ) -> Call[Any]:
        """Send one request to `system/core`. The result is the reply's JSON body.

        A refusal is a ServiceError. Without `timeout`, the operation's own applies.
        """
        if traceparent is None and (context := getattr(current_job.get(), "request_context", None)):
            traceparent = context["traceparent"]
        try:
            request_id, frames = wire.encode_request(service, operation, body, timeout, traceparent)
        except wire.NotJson:
            call = self._request_with_arrays(service, operation, body, timeout, traceparent)
        else:
            call = self._exchange(request_id, frames, _open_reply)
        call.label = f"{service} {operation}"
        tracing.observe(call, service, operation)
        if timeout is not None:
            _expire(call, timeout)
        return call

    def service(self, service: str) -> ServiceProxy:
        wire.parse_service_id(service)
        return ServiceProxy(self, service)

    @property
    def core(self) -> SystemActorProxy:
        return SystemActorProxy(self)

    def __repr__(self) -> str:
        info = self.request("runtime@1", "node_info").result()
        return f"<Pulsing node: {info['state']}, pid {info['pid']}, at {info['addr']}>"

    def _exchange(self, request_id: str | None, frames: list[bytes], open: Opener) -> Call[Any]:
        """Send a message. A legacy one has no id."""
        return session.node().request("control", frames, open=open)

    def _request_with_arrays(
        self, service: str, operation: str, body: object, timeout: float | None, trace: str | None
    ) -> Call[Any]:
        """Their memory goes beside the request, and the node only passes it on."""
        from pulsing_kernel.worker_protocol.payload import pack

        value, arrays, fds = pack(body)
        if fds and self is not _local:
            message = "large arrays reach only the services of this process's node: send lists"
            raise ServiceError(Code.INVALID_ARGUMENT, message)
        body, kind = (
            ({"value": value, "arrays": arrays}, wire.ARRAYS) if arrays else (value, wire.JSON)
        )
        request_id, frames = wire.encode_request(service, operation, body, timeout, trace, kind)
        if fds:
            return session.node().request("control", frames, attached=fds, open=_open_reply)
        return self._exchange(request_id, frames, _open_reply)


def _open_reply(frames: list[bytes], fds: Any = ()) -> Any:
    try:
        body = wire.decode_reply(frames)
        if wire.ARRAYS_FIELD not in frames[0]:
            return body
        from pulsing_kernel.worker_protocol.payload import Payload, unpack

        return unpack(Payload(body["value"], body["arrays"], fds))
    except ServiceError as refusal:
        return Raised(refusal.with_traceback(None))


def _expire(call: Call[Any], timeout: float) -> None:
    """Keep the deadline even if the node is frozen or out of reach."""
    pending = [call]
    call.watch(pending.clear, urgent=False)  # or the timer would keep the reply alive
    late = ServiceError(Code.DEADLINE_EXCEEDED, f"{call.label} got no answer within {timeout} s")

    def give_up() -> None:
        for unanswered in pending[:]:
            unanswered.abort(late)

    reactor.current().later(timeout + _LATE_SECONDS, give_up)


class ServiceProxy:
    """Its attributes are a service's operations, and keyword arguments are the body.

    For `services/list`, write `services_list` or `services.list`.
    """

    def __init__(self, system: System, service: str, names: list[str] | None = None) -> None:
        self._system = system
        self._service = service
        self._declared = None if names is None else {name: name for name in names}

    def __getattr__(self, name: str) -> OperationProxy:
        if name.startswith("_"):
            raise AttributeError(name)
        return OperationProxy(self, name)

    def __dir__(self) -> list[str]:
        return list(self._operations())

    def __repr__(self) -> str:
        return f"<service {self._service}>"

    def _operations(self) -> dict[str, str]:
        """Declared names, by their spelling as attributes."""
        if self._declared is None:
            query = {"id": self._service}
            names = self._system.request("runtime@1", "services/get", query).result()["operations"]
            self._declared = {n.replace("/", "_").replace("-", "_"): n for n in names}
        return self._declared


class OperationProxy:
    def __init__(self, service: ServiceProxy, name: str) -> None:
        self._service = service
        self._name = name

    def __call__(self, /, *args: Any, **body: Any) -> Call[Any]:
        service, name = self._service, self._name
        if args:
            raise TypeError(
                f"{service._service} {name} takes keyword arguments, which are its body"
            )
        if "_" in name:
            try:
                name = service._operations().get(name, name)
            except ServiceError:  # the request itself will be refused for the same reason
                pass
        return service._system.request(service._service, name, body)

    def __getattr__(self, name: str) -> OperationProxy:
        if name.startswith("_"):
            raise AttributeError(name)
        return OperationProxy(self._service, f"{self._name}/{name}")

    def __repr__(self) -> str:
        return f"<operation {self._service._service} {self._name}>"


class SystemActorProxy(Ready):
    """`system/core` through its legacy messages. Each method returns a call."""

    def __init__(self, system: System) -> None:
        self._system = system

    def ask(self, message: dict[str, Any], path: str = wire.ROOT_PATH) -> Call[dict[str, Any]]:
        """Send any legacy message. The reply is given as it is, an `Error` too."""
        return self._send(message, path, lambda reply: reply)

    def ping(self) -> Call[dict[str, Any]]:
        return self._checked("Ping")

    def get_node_info(self) -> Call[dict[str, Any]]:
        return self._checked("GetNodeInfo")

    def health_check(self) -> Call[dict[str, Any]]:
        return self._checked("HealthCheck")

    def get_metrics(self) -> Call[dict[str, Any]]:
        return self._checked("GetMetrics")

    def list_actors(self) -> Call[list[dict[str, Any]]]:
        return self._checked("ListActors", "actors")

    def __repr__(self) -> str:
        return f"<SystemActorProxy {wire.ROOT_PATH}>"

    def _checked(self, kind: str, field: str | None = None) -> Call[Any]:
        def check(reply: dict[str, Any]) -> Any:
            if reply["type"] == "Error":
                return Raised(ServiceError(*reply["message"].split(": ", 1)))
            return reply[field] if field else reply

        return self._send({"type": kind}, wire.ROOT_PATH, check)

    def _send(self, message: object, path: str, then: Callable[[Any], Any]) -> Call[Any]:
        frames = [path.encode(), wire.encode_body(message)]
        return self._system._exchange(None, frames, lambda reply, *_: then(json.loads(reply[0])))


_local = System()
request = _local.request
service = _local.service


def finish(handle: dict[str, Any]) -> Any:
    """Wait for the long work behind an operation handle. Gives its result, or raises its error."""
    while handle["state"] == "running":
        query = {"id": handle["operation_id"], "wait_secs": 5}
        handle = request("runtime@1", "operations/get", query).result()
    if handle["error"]:
        raise ServiceError(**handle["error"])
    return handle["result"]


def system() -> System:
    """This process's node, which is started if it has not been."""
    session.node()
    return _local


def init() -> System:
    """Start the node now and wait until it is Ready. Optional: it also starts on first use."""
    request("runtime@1", "ready").result()
    return _local


def shutdown() -> Call[None]:
    """Stop every actor, kept ones too, and return once the node has ended. It may be awaited."""
    session.shut_down()
    (done := _Quiet("shutdown")).finish()
    return done


class _Quiet(Call[None]):
    def _ipython_display_(self) -> None:
        """Like None, it leaves no output under a cell."""
