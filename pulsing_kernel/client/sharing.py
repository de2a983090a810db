"""The functions of `pk.shm`."""

import base64
import marshal
import math
import operator
import os
import sys
from typing import Any

import numpy as np

from pulsing_kernel.client import session
from pulsing_kernel.client.handle import Handle, route_of
from pulsing_kernel.client.system import request
from pulsing_kernel.shm import arrays, counters, slabs
from pulsing_kernel.shm.arrays import Array, Span
from pulsing_kernel.shm.region import READONLY, Region
from pulsing_kernel.transport import parcel
from pulsing_kernel.transport.clone import Cloner
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.transport.pickling import Pickler

_MOST_DESCRIBED = 8


def zeros(shape: int | tuple[int, ...], dtype: Any = float) -> Array:
    """A new shared array of zeros. Raises MemoryError if the machine could not hold it."""
    dimensions = [operator.index(n) for n in (shape if np.iterable(shape) else [shape])]
    if min(dimensions, default=0) < 0:
        raise ValueError(f"a shape cannot be negative: {shape}")
    dtype = np.zeros(0, dtype).dtype if not np.dtype(dtype).subdtype else np.dtype(dtype)
    _refuse_objects(dtype)
    size = math.prod(dimensions) * dtype.itemsize
    region, offset = slabs.allocate(size, readonly=False)
    if size > slabs.LARGEST_ENTRY:  # take the pages now, so that the next check counts them
        os.posix_fallocate(region.fd, offset, size)
    array: Array = np.ndarray(dimensions, dtype, region.view(offset, size))
    _announce(region, array)
    return array


def empty(shape: int | tuple[int, ...], dtype: Any = float) -> Array:
    """A new shared array whose contents are unspecified."""
    return zeros(shape, dtype)


def share[T](value: T, *, readonly: bool = False) -> T:
    """Copy an array or CPU tensor into shared memory, once, and return it as the same type.

    A container, DataFrame or Arrow table comes back with each array in it shared. What is shared
    already is not copied, unless it is to become read-only.
    """
    if isinstance(value, np.ndarray):
        _refuse_objects(value.dtype)
    if getattr(value, "is_cuda", False):
        raise TypeError("a CUDA tensor is not in host memory: share tensor.cpu() instead")
    cloner = _Sharer(readonly)
    data = cloner.dumps(value)
    if not (memories := cloner.memories()):
        raise TypeError(
            f"there is no array to share in this {type(value).__name__}: use np.asarray"
        )
    if all(isinstance(memory, Span) for memory in memories):
        return value
    shared: T = cloner.load(data, lambda memory: _place(memory, readonly))
    return shared


class _Sharer(Cloner):
    def __init__(self, readonly: bool) -> None:
        super().__init__()
        self._readonly = readonly

    def reducer_override(self, obj: Any) -> Any:
        if self._readonly and _needs_copy_to_freeze(obj):
            obj = obj.copy(order="K") if isinstance(obj, np.ndarray) else obj.detach().clone()
        if isinstance(obj, np.ndarray) and type(obj) is not np.ndarray and not obj.dtype.hasobject:
            return arrays.reduce_subclass(obj)
        reduced = super().reducer_override(obj)
        if self._readonly and type(obj) is np.ndarray and reduced is not NotImplemented:
            return _frozen, reduced
        return reduced


def _needs_copy_to_freeze(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        found = arrays.span_of(value)
    elif isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        found = arrays.tensor_span(value)
    else:
        return False
    return found is not None and found[0].region.kind != READONLY


def _frozen(rebuild: Any, args: Any) -> Array:
    array: Array = rebuild(*args)
    array.flags.writeable = False
    return array


def _place(memory: Span | Array, readonly: bool) -> memoryview:
    if isinstance(memory, Span):
        return memory.region.view(memory.offset, memory.size)
    region, offset = slabs.allocate(memory.nbytes, readonly=readonly)
    if readonly or memory.flags.c_contiguous:
        region.write(offset, arrays.raw_bytes(memory))
    else:
        arrays.copy_into(region.view(offset, memory.nbytes), memory)
    _announce(region, memory)
    return region.view(offset, memory.nbytes)


def _announce(region: Region, array: Array) -> None:
    """Let the node show what is in a region. Of a slab, the first few arrays do."""
    if region.described < _MOST_DESCRIBED:
        region.described += 1
        (node := session.node()).report_regions()
        node.tell("array", region.id, *arrays.shape_and_type(array))


def is_shared(value: object) -> bool:
    """Whether an array or tensor, or any array in a container, is in shared memory."""
    if isinstance(value, np.ndarray):
        return arrays.span_of(value) is not None
    cloner = Cloner()
    try:
        cloner.dumps(value)
    except Exception:
        return False
    return any(isinstance(memory, Span) for memory in cloner.memories())


def publish(name: str, value: object, keep: bool = False) -> int:
    """Give shared arrays a name that any actor can `open`, and return its generation.

    Ordinary arrays are shared first. With `keep`, the name outlives a kernel restart.
    """
    shared = share(value)
    body = {"name": name, "keep": keep, **_describe(shared)}
    return int(request("shm@1", "publish", body).result()["generation"])


def open(name: str) -> Any:
    """The latest generation that was published under `name`."""
    __tracebackhide__ = True
    return map(request("shm@1", "open", {"name": name}).result()["descriptor"])


def unpublish(name: str) -> None:
    """Withdraw a name. Arrays that were opened stay valid."""
    __tracebackhide__ = True
    request("shm@1", "unpublish", {"name": name}).result()


def offer(value: object, to: Handle | int, ttl: float = 60.0) -> str:
    """A descriptor with which one actor or process id can `map` the value within `ttl` seconds.

    Calls need none of this: it is for text-only channels, and can be revoked with `shm@1 release`.
    """
    if isinstance(to, Handle):
        route_of(to).ready().result()
        to = request("actors@1", "get", {"name": route_of(to).id}).result()["pid"]
    shared = share(value)
    body = {"to": to, "ttl_secs": ttl, **_describe(shared)}
    return str(request("shm@1", "offer", body).result()["descriptor"])


def map(descriptor: str) -> Any:
    """Trade a descriptor for its value. A descriptor works once."""

    def rebuild(layout: str, fds: list[Descriptor]) -> Any:
        return parcel.unpack(base64.b64decode(layout), parcel.adopt_descriptors(fds))

    __tracebackhide__ = True
    return session.node().request("map", str(descriptor), open=rebuild).result()


def _describe(shared: object) -> dict[str, Any]:
    """A parcel's body and the ids of its regions. The caller must keep `shared` alive."""
    pickler = Pickler()
    places: list[parcel.Place] = [pickler.dumps(shared)]
    regions: dict[Region, int] = {}
    for memory in pickler.deferred:
        if isinstance(memory, Span):
            places.append((regions.setdefault(memory.region, len(regions)), *memory[1:], False))
            counters.own.process[counters.ZERO_COPY_BYTES] += memory.size
        else:
            places.append(memory.tobytes())
    layout = base64.b64encode(marshal.dumps(places)).decode()
    return {"regions": [region.id for region in regions], "layout": layout}


def _refuse_objects(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise TypeError(
            f"an array of dtype {dtype} holds pointers to objects, so it cannot be shared. "
            "Convert it to a fixed-size dtype, or pass it as it is and it will be copied."
        )
