"""Requests to `system/core` and their replies. Each is two frames: this JSON header, and a body."""

from typing import Annotated
from uuid import UUID

from msgspec import Meta, Struct

from pulsing_kernel.protocol.errors import Code
from pulsing_kernel.protocol.wire import JSON, PROTOCOL, PROTOCOL_VERSION

Word = Annotated[str, Meta(min_length=1, max_length=128)]


class Target(Struct, frozen=True, forbid_unknown_fields=True):
    namespace: Word
    major: Annotated[int, Meta(ge=0, le=9999)]


class Envelope(Struct, forbid_unknown_fields=True):
    protocol: Word
    protocol_version: Word
    request_id: UUID
    target: Target
    operation: Word
    content_type: Word = JSON
    deadline_unix_ms: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    traceparent: str | None = None
    tracestate: Annotated[str, Meta(max_length=512)] | None = None


class Refusal(Struct):
    code: Code
    message: str
    trace_id: str | None


class Reply(Struct):
    request_id: str | None  # None if the request had none that could be read
    version: str | None = None
    traceparent: str | None = None
    error: Refusal | None = None
    content_type: str = JSON
    protocol: str = PROTOCOL
    protocol_version: str = PROTOCOL_VERSION
