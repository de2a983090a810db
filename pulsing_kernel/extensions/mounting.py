"""Serving one of the user's actors as a service."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from pulsing_kernel.client import description
from pulsing_kernel.client.actors import routes_of
from pulsing_kernel.client.handle import Handle
from pulsing_kernel.client.system import ServiceProxy, finish, request, service
from pulsing_kernel.client.upgrading import latest_class
from pulsing_kernel.protocol.errors import nearest
from pulsing_kernel.protocol.manifest import Access, Exposure, Manifest, Operation, json_schema
from pulsing_kernel.protocol.signatures import body_type, parameters
from pulsing_kernel.transport.call import current_job


def mount(
    service_id: str,
    actor: Handle | str,
    *,
    operations: Mapping[str, Mapping[str, Any]] | None = None,
    timeout: float = 30.0,
    remote: bool = False,
    dependencies: Sequence[str] = (),
) -> ServiceProxy:
    """Put an actor in the directory as `service_id`, once it has answered a health check.

    Its public methods are the operations, and their annotations the schemas. `operations` picks
    some of them, and sets manifest fields for each: `{"count": {"access": "Read"}}`. Otherwise
    each needs Operate. With `remote`, listed keys may call it too.
    """
    (route,) = routes_of(actor)
    if (cls := route.cls or latest_class(route)) is None:
        raise LookupError(f"{route.identity['type']} is not defined here: run its cell first")
    methods = route.identity["methods"]
    offered = [name for name, info in methods.items() if name != "health" and not info["streams"]]
    declared = []
    for name, fields in (operations or {name: {} for name in offered}).items():
        if name not in offered:
            raise ValueError(
                f"{route.name} has no method {name!r} to serve.{nearest(name, offered)}"
            )
        function = getattr(cls, name)
        bound = len(description.bound_signature(cls, name).parameters)
        schema = json_schema(body_type(function, len(parameters(function)) > bound))
        defaults = {
            "doc": methods[name]["doc"] or "",
            "access": Access.OPERATE,
            "timeout_secs": timeout,
        }
        try:
            declared.append(
                msgspec.convert({**defaults, **fields, "name": name, "schema": schema}, Operation)
            )
        except msgspec.ValidationError as error:
            raise ValueError(
                f"the settings of the operation {name!r} are invalid: {error}"
            ) from None
    manifest = Manifest(
        id=service_id,
        operations=tuple(declared),
        exposure=Exposure.AUTHENTICATED_REMOTE if remote else Exposure.LOCAL_ONLY,
        dependencies=tuple(dependencies),
        source=f"actor:{route.name}",
    )
    proxy = service(service_id)
    route.ready().result()  # `__init__` may take longer than a request
    request(
        "runtime@1",
        "services/mount",
        {"manifest": msgspec.to_builtins(manifest), "actor": route.id},
    ).result()
    return proxy


def unmount(service_id: str, timeout: float = 5.0) -> None:
    """Close admission, give requests in flight `timeout` seconds, and remove the service.

    The actor lives on.
    """
    body = {"id": service_id, "timeout_secs": timeout}
    finish(request("runtime@1", "services/unmount", body).result())


def context() -> dict[str, Any] | None:
    """In a mounted method, the request's context. None when the method was called directly.

    It has request_id, principal, origin, access, deadline_unix_ms, traceparent and tracestate.
    """
    return getattr(current_job.get(), "request_context", None)
