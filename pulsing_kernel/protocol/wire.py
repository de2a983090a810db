"""The caller's side of the envelope, without the cost of importing its schemas."""

import json
import os
import re
import time
from typing import Any

from pulsing_kernel.protocol.errors import Code, ServiceError

PROTOCOL = "pulsing.system"
PROTOCOL_VERSION = "1.0"
JSON = "application/json"
ARRAYS = "application/vnd.pulsing.arrays+json"  # {"value", "arrays"}, with memory beside it
ARRAYS_FIELD = f'"content_type":"{ARRAYS}"'.encode()
ROOT_PATH = "system/core"
PYTHON_PATH = "system/python_actor_service"

MAX_HEADER_BYTES = 64 << 10  # also the limit of a legacy message
MAX_BODY_BYTES = 8 << 20  # no operation may declare more
MAX_DEPTH = 64

_RESERVED = {"system", "runtime", "actors", "metrics", "shm", "forge", "extensions"}
_SERVICE_ID = re.compile(r"([a-z][a-z0-9_]*(?:\.[a-z][a-z0-9_]*)*)@([0-9]{1,4})")


class NotJson(ServiceError):
    """A body holds a value of some other type."""


def parse_service_id(service: str) -> tuple[str, int]:
    if not isinstance(service, str) or not (match := _SERVICE_ID.fullmatch(service)):
        message = f"{service!r} is not a service id. Write namespace@major, as in 'runtime@1'."
        raise ServiceError(Code.INVALID_ARGUMENT, message)
    return match[1], int(match[2])


def check_extension_id(service: str) -> None:
    if parse_service_id(service)[0].partition(".")[0] in _RESERVED:
        raise ServiceError(Code.PERMISSION_DENIED, f"the namespace of {service} is reserved")


def encode_request(
    service: str,
    operation: str,
    body: object,
    timeout: float | None,
    traceparent: str | None,
    content_type: str = JSON,
) -> tuple[str, list[bytes]]:
    """A new request's id, and its frames."""
    namespace, major = parse_service_id(service)
    digits = os.urandom(16).hex()
    request_id = f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"
    header: dict[str, object] = {
        "protocol": PROTOCOL,
        "protocol_version": PROTOCOL_VERSION,
        "request_id": request_id,
        "target": {"namespace": namespace, "major": major},
        "operation": operation,
        "content_type": content_type,
    }
    if timeout is not None:
        header["deadline_unix_ms"] = int((time.time() + timeout) * 1000)
    if traceparent is not None:
        header["traceparent"] = traceparent
    return request_id, [json.dumps(header).encode(), b"" if body is None else encode_body(body)]


def encode_body(body: object) -> bytes:
    try:
        data = json.dumps(body, allow_nan=False).encode()
    except TypeError as error:
        raise NotJson(Code.INVALID_ARGUMENT, f"the body is not JSON data: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"the body is not JSON data: {error}") from None
    if len(data) > MAX_BODY_BYTES:
        message = f"the body is {len(data):,} bytes, and the limit is {MAX_BODY_BYTES:,}"
        raise ServiceError(Code.RESOURCE_EXHAUSTED, message)
    return data


def decode_reply(frames: list[bytes]) -> Any:
    """The reply's body. Raises ServiceError for a refusal."""
    if error := json.loads(frames[0].decode())["error"]:
        raise ServiceError(error["code"], error["message"], error["trace_id"])
    return json.loads(frames[1].decode())
