"""The messages, as they are on the wire. docs/worker-protocol.md describes them."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from pulsing_kernel.protocol.errors import Code

VERSION = 1

Count = Annotated[int, Meta(ge=0, le=1 << 53)]


class Array(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Where an array's elements are: in one of the frame's descriptors, or in `data`."""

    dtype: Annotated[str, Meta(pattern=r"^[<>|=]?[biufcmMSU]\d{1,7}(\[\w{1,12}\])?\Z")]
    shape: Annotated[list[Count], Meta(max_length=32)]
    order: Annotated[str, Meta(pattern=r"^[CF]\Z")] = "C"
    fd: Count | None = None
    offset: Count = 0
    data: bytes = b""
    readonly: bool = False


class Message(Struct, tag=str.lower, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Hello(Message, omit_defaults=False):
    service: str
    schema_hash: str = ""
    implementation: str = ""
    capabilities: list[str] = []
    operations: list[str] = []
    setup: Any = None
    protocol: int = VERSION


class Ready(Message):
    protocol: int
    service: str
    schema_hash: str
    implementation: str
    capabilities: list[str]
    operations: list[str]
    about: Any = None


class Call(Message):
    id: Count
    operation: str
    body: Any = None
    arrays: dict[str, Array] | None = None


class Result(Message):
    id: Count
    value: Any = None
    arrays: dict[str, Array] | None = None


class Error(Message):
    id: Count  # 0 in place of `ready`
    code: Code
    message: str


class Cancel(Message):
    id: Count


class Health(Message):
    id: Count


class Shutdown(Message):
    pass


class Output(Message):
    id: Count
    text: str


class Request(Message):
    id: Count
    service: str
    operation: str
    body: Any = None


FromHost = Hello | Call | Cancel | Health | Shutdown | Result | Error
FromWorker = Ready | Result | Error | Output | Request
