"""How a service declares itself. The root enforces all of it."""

from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from pulsing_kernel.protocol.wire import JSON, MAX_BODY_BYTES

Size = Annotated[int, Meta(gt=0, le=MAX_BODY_BYTES)]


class Access(StrEnum):
    READ = "Read"
    OPERATE = "Operate"
    ADMIN = "Admin"

    def covers(self, needed: Access) -> bool:
        return _RANK[self] >= _RANK[needed]


_RANK = {access: rank for rank, access in enumerate(Access)}


class Exposure(StrEnum):
    LOCAL_ONLY = "LocalOnly"
    AUTHENTICATED_REMOTE = "AuthenticatedRemote"


class Body(Struct, forbid_unknown_fields=True):
    """The base of request bodies. By itself, a body with no fields."""


class Operation(Struct, forbid_unknown_fields=True):
    name: str
    doc: str = ""
    access: Access = Access.READ
    local_only: bool = False  # even if the service is exposed
    while_draining: bool = False
    content_types: tuple[str, ...] = (JSON,)
    max_request_bytes: Size = 64 << 10
    max_reply_bytes: Size = MAX_BODY_BYTES
    timeout_secs: Annotated[float, Meta(gt=0, le=86400)] = 10.0
    max_concurrency: Annotated[int, Meta(gt=0, le=4096)] = 256
    returns_handle: bool = False
    # Of the request: a Body that the root checks, or the endpoint's JSON schema.
    schema: Any = msgspec.field(default_factory=lambda: Body)


class Manifest(Struct, forbid_unknown_fields=True):
    id: str
    operations: tuple[Operation, ...]
    kind: Literal["core", "extension"] = "extension"
    version: str = "1.0"
    exposure: Exposure = Exposure.LOCAL_ONLY
    required: bool = False
    dependencies: tuple[str, ...] = ()
    capabilities: tuple[str, ...] = ()
    source: str = "builtin"
    upgrade_policy: Literal["with-node", "replace"] = "replace"


@lru_cache(maxsize=1024)
def json_schema(body: type, hook: Callable[[type], Any] | None = None) -> dict[str, Any]:
    """The JSON schema of a request body, with its fields at the top level."""
    schema = msgspec.json.schema(body, schema_hook=hook)
    top: dict[str, Any] = schema["$defs"].pop(schema["$ref"].rpartition("/")[2])
    return {**top, "$defs": schema["$defs"]} if schema["$defs"] else top


def describe(manifest: Manifest) -> dict[str, Any]:
    """The manifest as JSON data."""
    described: dict[str, Any] = msgspec.to_builtins(manifest, enc_hook=json_schema)
    return described
