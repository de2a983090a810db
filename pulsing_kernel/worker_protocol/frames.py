"""Frames: a 4-byte big-endian length, then JSON within three budgets."""

import math
import socket
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport import interrupts
from pulsing_kernel.transport.channel import Channel, HasFileno, WhenWritable
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.worker_protocol.messages import Message

MAX_BYTES = 16 << 20
MAX_DEPTH = 64
MAX_VALUES = 65_536
MAX_FDS = 64

_CHUNK = 1 << 17
_FD_SPACE = socket.CMSG_SPACE(4 * MAX_FDS)
_READ_FLAGS = int(socket.MSG_CMSG_CLOEXEC)
_STEPS = bytes.maketrans(b"[{]}", b"\1\1\xff\xff"), bytes(set(range(256)) - set(b"[{]}"))
_encode = msgspec.json.Encoder().encode


class Violation(Exception):
    """The other side broke the protocol. The text continues "It ..."."""


def encode(message: Message) -> bytearray:
    """Raises TypeError for a value that JSON lacks, and ServiceError for other faults."""
    try:
        data = _encode(message)
    except (ValueError, RecursionError, OverflowError) as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"the value is not JSON data: {error}") from None
    if len(data) > MAX_DEPTH and (excess := over_budget(data)):
        raise ServiceError(Code.RESOURCE_EXHAUSTED, f"the value cannot be sent: it has {excess}")
    if b"null" in data and not _is_finite(message):  # which is what msgspec makes of them
        raise ServiceError(Code.INVALID_ARGUMENT, "JSON has no NaN or infinity; an array has")
    return bytearray(len(data).to_bytes(4) + data)


def over_budget(data: bytes | bytearray) -> str | None:
    """The budget that a JSON text breaks. It is found without building the values."""
    if len(data) > MAX_BYTES:
        return f"{len(data):,} bytes, and the limit is {MAX_BYTES:,}"
    if len(data) < MAX_VALUES and data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return None
    plain = bytes(data).replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else bytes(data)
    pieces = plain.split(b'"', 4 * MAX_VALUES)  # each value may have a key
    bare = b"0".join(pieces[::2]).translate(None, b" \t\r\n")
    empty, containers = bare.count(b"[]") + bare.count(b"{}"), bare.count(b"[") + bare.count(b"{")
    if len(pieces) > 4 * MAX_VALUES or 1 + bare.count(b",") + containers - empty > MAX_VALUES:
        return f"more than {MAX_VALUES:,} values"
    steps = memoryview(bare.translate(*_STEPS)[: 4 * MAX_VALUES]).cast("b")
    if max(accumulate(steps), default=0) > MAX_DEPTH:
        return f"more than {MAX_DEPTH} levels"
    return None


def _is_finite(value: Any) -> bool:
    items = [msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=repr)]
    for item in items:
        if isinstance(item, dict | list | tuple):
            items += item.values() if isinstance(item, dict) else item
        elif isinstance(item, float) and not math.isfinite(item):
            return False
    return True


class Parser:
    """Turns bytes, however they are cut, into messages of the given types."""

    def __init__(self, decoder: msgspec.json.Decoder[Any]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """Raises Violation."""
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= 4:
            if (size := int.from_bytes(buffer[:4])) > MAX_BYTES:
                raise Violation(f"sent a frame of {size:,} bytes, and the limit is {MAX_BYTES:,}")
            if len(buffer) < 4 + size:
                break
            frame = buffer[4 : 4 + size]
            del buffer[: 4 + size]
            if size > MAX_DEPTH and (excess := over_budget(frame)):
                raise Violation(f"sent a frame with {excess}")
            try:
                messages.append(self._decode(frame))
            except (msgspec.DecodeError, ValueError) as error:
                raise Violation(f"sent a frame that is not valid: {error!s:.200}") from None
        return messages


class Wire(Channel):
    """A channel with these frames. `on_end` gets the violation, if one ended it."""

    def __init__(
        self,
        sock: socket.socket,
        decoder: msgspec.json.Decoder[Any],
        on_message: Callable[[Any], object],
        on_end: Callable[[Violation | None], object],
        when_writable: WhenWritable,
    ) -> None:
        super().__init__(sock, lambda *frame: None, lambda: None, when_writable)
        self._feed = Parser(decoder).feed
        self._on_message = on_message
        self._end = on_end
        self._received: list[Descriptor] = []

    @interrupts.protected
    def post(self, frame: bytearray, attached: Sequence[HasFileno] = ()) -> None:
        """Send a frame, or queue it while the socket is full."""
        with self.writing:
            if not self.broken:
                self._outbox.append((frame, attached))
                self.backlog += len(frame)
                self.flush()

    def read(self) -> bool:
        try:
            data, rights, flags, _ = self._socket.recvmsg(_CHUNK, _FD_SPACE, _READ_FLAGS)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._end(None)
            return False
        try:
            if rights or flags & socket.MSG_CTRUNC.value:
                self._keep(rights, flags)
            for message in self._feed(data):
                self._on_message(message)
        except Violation as violation:
            self._end(violation)
            return False
        return True

    def take(self, count: int) -> list[Descriptor]:
        """The descriptors that came with the message in hand."""
        if count > len(self._received):
            raise Violation("described an array without sending its descriptor")
        taken, self._received = self._received[:count], self._received[count:]
        return taken

    def close(self) -> None:
        super().close()
        self._received = []

    def _keep(self, rights: list[tuple[int, int, bytes]], flags: int) -> None:
        for _, kind, fds in rights:
            if kind == socket.SCM_RIGHTS:
                self._received += map(Descriptor, memoryview(fds).cast("i"))
        if flags & socket.MSG_CTRUNC or len(self._received) > MAX_FDS:
            raise Violation(f"sent more than {MAX_FDS} descriptors, or more than there is room for")
