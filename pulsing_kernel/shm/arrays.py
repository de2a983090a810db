"""How NumPy arrays and torch tensors are taken apart for pickling, and put together again.

A reducer hands the array's memory to `defer`, which decides how it travels and returns a
placeholder. When the pickle is loaded, the placeholder has become a buffer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pulsing_kernel.shm import region as regions
from pulsing_kernel.shm.region import LARGE_SIZE, READONLY, Region

Array = np.ndarray[Any, Any]
Reduced = tuple[Any, ...]


class Span(NamedTuple):
    """Bytes in a shared region."""

    region: Region
    offset: int
    size: int


Defer = Callable[[Span | Array], object]


def span_of(array: Array) -> tuple[Span, int] | None:
    """The shared bytes that a view reaches, and the offset of its first element in them."""
    base: object = array.base
    if base is None or type(base) is bytearray or (type(base) is np.ndarray and base.base is None):
        return None
    first = array.__array_interface__["data"][0]
    return _span(first, array.shape, array.strides, array.itemsize)


def tensor_span(tensor: Any) -> tuple[Span, int] | None:
    if not tensor.is_cpu or not is_dense(tensor):
        return None
    size = tensor.element_size()
    return _span(tensor.data_ptr(), tensor.shape, [step * size for step in tensor.stride()], size)


def _span(first: int, shape: Any, strides: Any, itemsize: int) -> tuple[Span, int] | None:
    region = regions.containing(first)
    if region is None:
        return None
    low = high = first
    if 0 not in shape:
        high += itemsize
        for length, stride in zip(shape, strides, strict=True):
            if stride < 0:
                low += stride * (length - 1)
            else:
                high += stride * (length - 1)
    return Span(region, low - region.address, high - low), first - low


def reduce_array(array: Array, defer: Defer) -> Reduced | None:
    """None for arrays that hold Python objects, and for ordinary instances of subclasses."""
    dtype = array.dtype
    if dtype.hasobject or not dtype.itemsize:
        return None
    shared = span_of(array)
    if type(array) is not np.ndarray:
        return reduce_subclass(array) if shared else None
    kind = dtype.char if dtype.isbuiltin == 1 else dtype
    if shared:
        span, start = shared
        writable = array.flags.writeable and span.region.kind != READONLY
        return rebuild_view, (defer(span), array.shape, kind, start, array.strides, writable)
    if array.flags.fnc:
        return np.ndarray, (array.shape, kind, defer(array.T), 0, None, "F")
    return np.ndarray, (array.shape, kind, defer(array))


def is_simple(array: Array) -> bool:
    """Whether it is an ordinary array that its shape, one letter and its bytes describe."""
    dtype = array.dtype
    is_numeric = dtype.isbuiltin == 1 and dtype.kind in "biufc"
    return is_numeric and not array.flags.fnc and not span_of(array)


def reduce_small(array: Array) -> Reduced | None:
    """A simple array, in a form that loads without running Python code."""
    if not is_simple(array):
        return None
    return np.ndarray, (array.shape, array.dtype.char, bytearray(array.data))


def rebuild_view(
    buffer: Any, shape: tuple[int, ...], dtype: Any, start: int, strides: Any, writable: bool
) -> Array:
    array: Array = np.ndarray(shape, dtype, buffer, start, strides)
    if not writable:
        array.flags.writeable = False
    return array


def reduce_subclass(array: Array) -> Reduced:
    if isinstance(array, np.memmap):  # its attributes describe a file that the copy is not in
        return np.asarray, (np.asarray(array),)
    return _rebuild_subclass, (type(array), np.asarray(array), getattr(array, "__dict__", {}))


def _rebuild_subclass(cls: type[Array], base: Array, attributes: dict[str, Any]) -> Array:
    array = base.view(cls)
    if attributes:
        array.__dict__.update(attributes)
    return array


def from_buffer(buffer: Any) -> Span | Array:
    """The memory behind a buffer that some other library offered to pickle, as Arrow does."""
    array = np.frombuffer(buffer, np.uint8)
    shared = span_of(array)
    return shared[0] if shared else array


def goes_as_it_is(column: Any) -> bool:
    """pandas copies an Arrow column to pickle it, which is of use only for a slice of one."""
    if (data := getattr(column, "__dict__", {}).get("_pa_array")) is None:
        return False
    if data.num_chunks == 1 and data.get_total_buffer_size() <= 1.1 * data.nbytes:
        return True
    buffers = [buffer for chunk in data.chunks for buffer in chunk.buffers() if buffer]
    return any(regions.containing(buffer.address) for buffer in buffers)


def shape_and_type(array: Array) -> tuple[list[int], str]:
    """Of a deferred array, or of the tensor whose bytes it holds."""
    return (array.dtype.metadata or {}).get("tensor") or (list(array.shape), str(array.dtype))


def raw_bytes(array: Array) -> memoryview:
    """The elements in C order. Copies only if they are not laid out that way."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def copy_into(buffer: memoryview, array: Array) -> None:
    if array.dtype.names:  # assigning field by field is slow, and skips the padding
        array = array.view(f"V{array.itemsize}")
    if array.nbytes < LARGE_SIZE:
        np.ndarray(array.shape, array.dtype, buffer)[...] = array
    else:
        _copy_in_pieces(buffer, array.reshape(-1) if array.flags.c_contiguous else array)


def _copy_in_pieces(buffer: memoryview, array: Array) -> None:
    """One core cannot use all of the memory's bandwidth."""
    target: Array = np.ndarray(array.shape, array.dtype, buffer)
    count = 1 + regions.helper_count()  # and no more, since glibc is fastest on the largest copies
    split = np.array_split(target, count), np.array_split(array, count)
    pieces = iter([*zip(*split, strict=True)])

    def copy(_: int = 0) -> None:
        for to, source in pieces:
            to[...] = source

    with regions.helpers(copy):
        copy()


def is_dense(tensor: Any) -> bool:
    """Whether the tensor is a plain grid of numbers. Torch pickles the other kinds itself."""
    import torch

    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and (
        tensor.layout is torch.strided and not special
    )


def reduce_tensor(tensor: Any, defer: Defer) -> Reduced | None:
    import torch

    if not is_dense(tensor):
        return None
    data = tensor.detach().resolve_conj().resolve_neg()
    if shared := tensor_span(data):
        memory, strides = defer(shared[0]), data.stride()
    else:
        flat = data.cpu().contiguous().as_strided((data.numel(),), (1,)).view(torch.uint8).numpy()
        stand_in = np.dtype("u1", metadata={"tensor": (list(data.shape), str(data.dtype))})
        memory, strides = defer(flat.view(stand_in)), None
    layout = data.dtype, tuple(data.shape), strides, None if data.is_cpu else str(data.device)
    role = type(tensor) is not torch.Tensor, tensor.requires_grad, tensor.__dict__
    return rebuild_tensor, (memory, *layout, *role)


def rebuild_tensor(
    buffer: Any,
    dtype: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    device: str | None,
    is_parameter: bool,
    requires_grad: bool,
    attributes: dict[str, Any],
) -> Any:
    import torch

    tensor = torch.frombuffer(buffer, dtype=dtype) if len(buffer) else torch.empty(0, dtype=dtype)
    tensor = tensor.view(shape) if strides is None else tensor.as_strided(shape, strides)
    tensor = tensor.to(device) if device else tensor.detach()
    if is_parameter:
        tensor = torch.nn.Parameter(tensor, requires_grad)
    tensor.__dict__.update(attributes)
    return tensor.requires_grad_(requires_grad)
