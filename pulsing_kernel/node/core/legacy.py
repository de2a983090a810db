"""The closed set of flat messages that Pulsing clients send, each mapped to an operation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from pulsing_kernel.node.core import parsing
from pulsing_kernel.node.core.context import Context, continue_trace
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.wire import PYTHON_PATH, ROOT_PATH

Json = dict[str, Any]


class Route(NamedTuple):
    target: str
    operation: str
    reply_type: str
    reply: Callable[[Json], Json]
    request: type[Struct] = Struct
    body: Callable[[Any], Json] = lambda _: {}


class _Named(Struct):
    name: str


class _Create(Struct):
    actor_type: str
    name: str
    params: Json | None = None
    public: bool = True


class _CreatePython(Struct):
    class_name: str
    actor_name: str | None = None
    args: list[Any] | None = None
    kwargs: Json | None = None


def _pick(names: str) -> Callable[[Json], Json]:
    """Legacy clients read whole seconds."""
    return lambda full: {n: int(full[n]) if n == "uptime_secs" else full[n] for n in names.split()}


def _actor(full: Json) -> Json:
    metadata = {name: str(full[name]) for name in ("state", "pid", "placement")}
    return {**_pick("name actor_id actor_type uptime_secs")(full), "metadata": metadata}


def _name(message: _Named) -> Json:
    return {"name": message.name}


_ROUTES: dict[str, dict[str, Route]] = {
    ROOT_PATH: {
        "Ping": Route("runtime@1", "ping", "Pong", _pick("node_id timestamp")),
        "GetNodeInfo": Route(
            "runtime@1", "node_info", "NodeInfo", _pick("node_id addr uptime_secs")
        ),
        "HealthCheck": Route(
            "runtime@1", "health", "Health", _pick("status actors_count uptime_secs")
        ),
        "ListActors": Route(
            "actors@1", "list", "ActorList", lambda full: {"actors": [*map(_actor, full["actors"])]}
        ),
        "GetActor": Route("actors@1", "get", "ActorInfo", _actor, _Named, _name),
        "CreateActor": Route(
            "actors@1",
            "spawn",
            "ActorCreated",
            _pick("actor_id name node_id methods"),
            _Create,
            lambda m: {"actor_type": m.actor_type, "name": m.name, "kwargs": m.params or {}},
        ),
        "StopActor": Route("actors@1", "stop", "Ok", _pick(""), _Named, _name),
        "GetMetrics": Route(
            "metrics@1",
            "snapshot",
            "Metrics",
            _pick("actors_count messages_total actors_created actors_stopped uptime_secs"),
        ),
        "GetShmStats": Route(
            "shm@1",
            "stats",
            "ShmStats",
            _pick("backend regions published_regions active_leases bytes"),
        ),
    },
    PYTHON_PATH: {
        "ListRegistry": Route(
            "actors@1", "types/list", "Registry", lambda full: {"classes": full["types"]}
        ),
        "CreateActor": Route(
            "actors@1",
            "spawn",
            "Created",
            _pick("actor_id node_id methods"),
            _CreatePython,
            lambda m: {
                "actor_type": m.class_name,
                "name": m.actor_name,
                "args": m.args or [],
                "kwargs": m.kwargs or {},
            },
        ),
    },
}


class _Tagged(Struct):
    type: str


class Exchange:
    """One legacy message and its reply."""

    _route: Route

    def __init__(self, path: str, respond: Callable[[list[bytes]], object]) -> None:
        self._path = path
        self._respond = respond

    def translate(self, message: bytes, context: Context) -> bytes:
        """Aim `context` at the message's operation, and return the body for it."""
        context.traceparent = continue_trace(None)
        kind = parsing.decode(message, _Tagged, "the message").type
        if (route := _ROUTES[self._path].get(kind)) is None:
            raise ServiceError(
                Code.INVALID_ARGUMENT,
                f"{self._path} does not take {kind[:64]!r} messages. Send an envelope "
                "(protocol 'pulsing.system') that names a service and an operation.",
            )
        self._route = route
        context.target, context.operation = route.target, route.operation
        return msgspec.json.encode(route.body(parsing.decode(message, route.request, kind)))

    def answer(self, outcome: bytes | ServiceError) -> None:
        if isinstance(outcome, ServiceError):
            reply = {
                "type": "Error",
                "error" if self._path == PYTHON_PATH else "message": str(outcome),
            }
        else:
            reply = {
                "type": self._route.reply_type,
                **self._route.reply(msgspec.json.decode(outcome)),
            }
        self._respond([msgspec.json.encode(reply)])
