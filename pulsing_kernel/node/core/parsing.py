"""From untrusted bytes to checked requests. Every failure is a ServiceError."""

from typing import Any

import msgspec

from pulsing_kernel.node.core.context import Context, continue_trace
from pulsing_kernel.protocol.envelope import Envelope
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.manifest import Operation
from pulsing_kernel.protocol.wire import MAX_DEPTH, MAX_HEADER_BYTES, PROTOCOL, PROTOCOL_VERSION

_MAJOR = PROTOCOL_VERSION.partition(".")[0]


def decode(data: bytes, kind: Any, what: str, limit: int = MAX_HEADER_BYTES) -> Any:
    if len(data) > limit:
        message = f"{what} is {len(data):,} bytes, and the limit is {limit:,}"
        raise ServiceError(Code.RESOURCE_EXHAUSTED, message)
    try:
        if data.count(b"[") + data.count(b"{") > MAX_DEPTH and _too_deep(msgspec.json.decode(data)):
            raise RecursionError
        return msgspec.json.decode(data, type=kind)
    except RecursionError:
        message = f"{what} is nested more than {MAX_DEPTH} levels deep"
        raise ServiceError(Code.RESOURCE_EXHAUSTED, message) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"{what} is invalid: {error}"[:500]) from None


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)
        ]
        if not containers:
            return False
        level = [item for container in containers for item in container]
    return True


def envelope(frames: list[bytes], context: Context) -> Envelope | None:
    """Read the header into `context`. None if the message is a legacy one."""
    fields = decode(frames[0] if frames else b"", dict, "the header")
    if "type" in fields and "protocol" not in fields and len(frames) == 1:
        return None
    if isinstance(request_id := fields.get("request_id"), str):
        context.request_id = request_id[:64]
    version = fields.get("protocol_version")
    if fields.get("protocol") != PROTOCOL or str(version).partition(".")[0] != _MAJOR:
        message = f"this node speaks the protocol {PROTOCOL!r}, version {PROTOCOL_VERSION!r}"
        raise ServiceError(Code.INVALID_ARGUMENT, message)
    if len(frames) > 2:
        raise ServiceError(Code.INVALID_ARGUMENT, "a request has two frames: header and body")
    try:
        header = msgspec.convert(fields, Envelope)
    except msgspec.ValidationError as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"the header is invalid: {error}"[:500]) from None
    context.target = f"{header.target.namespace}@{header.target.major}"
    context.operation = header.operation
    context.traceparent = continue_trace(header.traceparent)
    context.tracestate = header.tracestate
    if header.deadline_unix_ms is not None:
        context.deadline = header.deadline_unix_ms / 1000
    return header


def body(operation: Operation, data: bytes, content_type: str) -> Any:
    if content_type not in operation.content_types:
        message = f"{operation.name} takes {' or '.join(operation.content_types)}"
        raise ServiceError(Code.INVALID_ARGUMENT, message)
    kind = operation.schema if isinstance(operation.schema, type) else dict
    data = b"{}" if data in (b"", b"null") else data
    return decode(data, kind, "the body", operation.max_request_bytes)
