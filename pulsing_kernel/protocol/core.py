"""The manifests of the four core services, and the bodies of their requests."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from pulsing_kernel.protocol.manifest import Access, Body, Exposure, Manifest, Operation
from pulsing_kernel.protocol.wire import MAX_BODY_BYTES

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Seconds = Annotated[float, Meta(ge=0, le=3600)]
Ttl = Annotated[float, Meta(gt=0, le=86400)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Key = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class ById(Body):
    id: Name


class ByName(Body):
    name: Name


class Latest(Body):
    limit: Count = 100


class AuditQuery(Latest):
    reads: bool = False


class Mount(Body):
    manifest: Manifest
    actor: Name


class Unmount(ById):
    timeout_secs: Seconds = 5.0


class Poll(ById):
    wait_secs: Annotated[float, Meta(ge=0, le=5)] = 0  # for the work to end, before answering


class Listen(Body):
    address: Name = "tcp://127.0.0.1:*"
    key_file: str | None = None


class ByKey(Body):
    key: Key


class Allow(ByKey):
    access: Access = Access.READ


class ListActors(Body):
    ended: bool = False


class SpawnActor(Body):
    actor_type: Name
    name: Name | None = None
    args: list[Any] = []  # noqa: RUF012
    kwargs: dict[str, Any] = {}  # noqa: RUF012


class Grace(Body, kw_only=True):
    timeout_secs: Seconds = 1.0


class StopActor(Grace):
    name: Name


class Logs(ByName):
    lines: Count | None = None


class Regions(Body, kw_only=True):
    regions: Annotated[list[int], Meta(max_length=4096)]
    layout: str = ""


class Publish(Regions):
    name: Name
    keep: bool = False


class Offer(Regions):
    to: Annotated[int, Meta(gt=0)]  # a process id
    ttl_secs: Ttl = 60.0


class Open(ByName):
    ttl_secs: Ttl = 60.0


class ByDescriptor(Body):
    descriptor: Name


_core = partial(Manifest, kind="core", required=True, upgrade_policy="with-node")
_exposed = partial(_core, exposure=Exposure.AUTHENTICATED_REMOTE)
_read = partial(Operation, while_draining=True)
_operate = partial(Operation, access=Access.OPERATE)
_own = partial(Operation, access=Access.ADMIN, local_only=True)
_large: dict[str, Any] = {"max_request_bytes": MAX_BODY_BYTES}
_slow: dict[str, Any] = {"timeout_secs": 3700.0}

RUNTIME = _exposed(
    id="runtime@1",
    capabilities=("node", "directory", "operations", "audit", "access", "endpoints"),
    operations=(
        _read("ping", "Answer with the node's id and clock."),
        _read("node_info", "Identify the node."),
        _read("health", "Sum up the health of the node and its services."),
        _read("ready", "Say whether every required service is Ready."),
        _read("services/list", "List the directory."),
        _read("services/get", "Give one service's state and manifest.", schema=ById),
        _own("services/mount", "Serve an actor as an extension.", schema=Mount, **_large),
        _own("services/unmount", "Drain an extension.", schema=Unmount, returns_handle=True),
        _read("operations/list", "List long work, running and recent."),
        _read("operations/get", "Poll long work.", schema=Poll),
        _operate("operations/cancel", "Cancel long work.", schema=ById, while_draining=True),
        _read(
            "audit/list", "List recent changes and refusals.", schema=AuditQuery, local_only=True
        ),
        _own("access/listen", "Accept remote callers on a TCP address.", schema=Listen),
        _own("access/close", "Stop accepting remote callers."),
        _own("access/allow", "Let a public key in, or change its grant.", schema=Allow),
        _own("access/revoke", "Shut a public key out.", schema=ByKey, while_draining=True),
        _read("access/list", "Show the TCP address and the allowlist.", local_only=True),
        Operation("drain", "Stop everything, then the node.", Access.ADMIN, returns_handle=True),
    ),
)

ACTORS = _exposed(
    id="actors@1",
    capabilities=("actors", "types", "peers"),
    dependencies=("runtime@1",),
    operations=(
        _read("list", "List the actors.", schema=ListActors),
        _read("get", "Describe one actor, by name or id.", schema=ByName),
        _read("types/list", "List the classes that `spawn` accepts."),
        _read("logs", "Give what an actor has printed.", schema=Logs, local_only=True),
        _read("stack", "Show where an actor is now.", schema=ByName, local_only=True),
        Operation(
            "spawn", "Start an actor.", Access.ADMIN, schema=SpawnActor, timeout_secs=600, **_large
        ),
        _operate("stop", "Stop an actor.", schema=StopActor, while_draining=True, **_slow),
        _operate("restart", "Run an actor's `__init__` afresh.", schema=StopActor, **_slow),
        _own("upgrade", "Give an actor the owner's latest class.", schema=ByName, **_slow),
        _operate("stop_all", "Stop every actor in turn.", schema=Grace, returns_handle=True),
    ),
)

METRICS = _exposed(
    id="metrics@1",
    capabilities=("metrics",),
    dependencies=("runtime@1",),
    operations=(
        _read("snapshot", "Give the totals, and the figures of each actor."),
        _read("recent", "Give the totals of each recent second.", schema=Latest),
        _read("service_health", "Give each service's health and request counts."),
        _read("transport", "Count messages, and array bytes shared and copied."),
    ),
)

SHM = _core(
    id="shm@1",
    capabilities=("memory",),
    dependencies=("runtime@1",),
    operations=(
        _read("stats", "Count regions, leases and bytes."),
        _read("list", "List regions and their holders."),
        _read("capabilities", "Give the backend and its limits."),
        _operate("publish", "Name regions that the caller holds.", schema=Publish, **_large),
        _operate("unpublish", "Withdraw a name.", schema=ByName, while_draining=True),
        _operate("offer", "Lease held regions to another process.", schema=Offer, **_large),
        Operation("open", "Lease the regions behind a name.", schema=Open),
        Operation("map-info", "Say how to map a lease, and renew it.", schema=ByDescriptor),
        _read("release", "End a lease, as its holder or its giver.", schema=ByDescriptor),
        _operate("reclaim", "End the leases that have expired.", while_draining=True),
    ),
)

MANIFESTS = RUNTIME, ACTORS, METRICS, SHM
