"""A value with its arrays taken out. NumPy is imported only when there are any."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.worker_protocol.messages import Array


class Payload(NamedTuple):
    value: Any  # JSON data, with a placeholder string for each array
    arrays: dict[str, Any] | None = None  # JSON data too, by placeholder
    fds: Sequence[Descriptor] = ()


def pack(value: object, *, lend: bool = True) -> Payload:
    """With `lend`, an array that is a whole shared region is not copied. Raises ServiceError."""
    found: dict[str, Any] = {}
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")

    def take_out(item: Any) -> Any:
        if torch and isinstance(item, torch.Tensor):
            item = item.numpy(force=True)
        if numpy and isinstance(item, numpy.generic):
            return item.item()
        if numpy and isinstance(item, numpy.ndarray) and not hasattr(item, "mask"):
            found[placeholder := f"array:{os.urandom(8).hex()}"] = item
            return placeholder
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(type(item), "model_dump"):
            return dump_model(item)
        raise TypeError(f"a {type(item).__name__} is neither JSON data nor an array")

    try:
        value = msgspec.to_builtins(value, enc_hook=take_out, str_keys=True)
        if not found:
            return Payload(value)
        from pulsing_kernel.worker_protocol import arrays

        table, fds = arrays.describe(found, lend)
    except (TypeError, ValueError, RecursionError) as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"the value cannot be sent: {error}") from None
    return Payload(value, msgspec.to_builtins(table), fds)


def dump_model(model: Any) -> Any:
    """A Pydantic model's fields. JSON mode would turn a secret into asterisks without a word."""
    return model.model_dump(by_alias=True, round_trip=True)


def unpack(payload: Payload, *, trusted: bool = False) -> Any:
    """Unless the sender is `trusted`, nothing that it does later can change the arrays."""
    if not payload.arrays:
        return payload.value
    from pulsing_kernel.worker_protocol import arrays

    try:
        table = msgspec.convert(payload.arrays, dict[str, Array])
        found = arrays.rebuild(table, payload.fds, trusted)
    except (msgspec.ValidationError, TypeError, ValueError, IndexError, OSError) as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"an array is not valid: {error}") from None

    def put_back(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: put_back(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return list(map(put_back, item))
        return found.get(item, item) if isinstance(item, str) else item

    return put_back(payload.value)


def descriptors_in(table: dict[str, Array]) -> int:
    return max((array.fd + 1 for array in table.values() if array.fd is not None), default=0)
