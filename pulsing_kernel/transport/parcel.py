"""A value on its way between processes: a pickle, and the memory that travels beside it.

Plain values are a bare pickle. Otherwise the body lists a *place* for the pickle and for each
array: the bytes themselves, or an offset into one of the regions that are attached to the frame.
"""

import errno
import marshal
import pickle
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from pulsing_kernel.shm import counters, pool
from pulsing_kernel.shm.counters import COPIED_BYTES, FALLBACKS, ZERO_COPY_BYTES
from pulsing_kernel.shm.region import FROZEN, POOLED, Region
from pulsing_kernel.transport import interrupts, lingering
from pulsing_kernel.transport.channel import close_all
from pulsing_kernel.transport.collector import without_gc
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.transport.pickling import Chunks, Pickler, arrays

PLAIN = frozenset({int, float, bool, type(None), complex})
INLINE_BYTES = 48 << 10  # what a frame carries itself
_SMALL_BYTES = 16 << 10
OWN_BUFFER_BYTES = 256 << 10  # a larger array is lent in a buffer of its own, not copied out
_MOST_OWN_BUFFERS = 32

# An interrupt there would leak a descriptor. Their own layer is below that of `interrupts`.
interrupts.protected(Region.create)
interrupts.protected(Region.__init__)

Place = bytes | tuple[int, int, int, bool]  # region, offset, size, and whether to copy it out
Packed = tuple[bytes, Sequence[Region], int]  # body, attached regions, and bytes copied
Attached = Sequence[Region | memoryview] | Exception


def is_plain(values: Iterable[Any]) -> bool:
    """Whether `pickle.dumps` is all that these values need."""
    for value in values:
        kind = type(value)
        if kind not in PLAIN and not ((kind is str or kind is bytes) and len(value) < 4096):
            return False
    return True


def pack(value: object, *, frozen: bool = False, borrow: bool = False) -> Packed:
    """Take a value apart. A frozen parcel can be opened many times; any other, once.

    With `borrow`, large arrays are not copied yet, and are `Borrowed` among the regions.
    """
    pickler = _Packer()
    data = without_gc(pickler.dump_chunks, value)
    size = data.nbytes
    if not pickler.deferred and size <= INLINE_BYTES:
        return data.tobytes(), (), size
    layout = _Layout(frozen, borrow)
    places = [layout.place(memory) for memory in (data, *pickler.deferred)]
    layout.fill(places)
    counters.own.process[COPIED_BYTES] += layout.copied - size
    return marshal.dumps(places), list(layout.regions), layout.copied


def pack_one_array(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Packed | None:
    """A shortcut for a call with one large ordinary array, and otherwise plain values.

    Running a pickler takes half as long as copying 1 MB. It gives None for any other call.
    """
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    for position, array in enumerate(args):
        if type(array) is ndarray:
            del (others := list(args))[position]
            break
    else:
        return None
    if array.nbytes < OWN_BUFFER_BYTES or not arrays().is_simple(array):
        return None
    if not is_plain(others) or (kwargs and not is_plain(kwargs.values())):
        return None
    layout, call = _Layout(), pickle.dumps((name, others, kwargs), 5)
    (place,) = layout.write([array], lend=True)
    counters.own.process[COPIED_BYTES] += array.nbytes
    body = marshal.dumps((call, position, array.shape, array.dtype.char, place))
    return body, list(layout.regions), array.nbytes


def pooled_copy(array: Any) -> memoryview:
    """A writable copy of the array's bytes, for this process."""
    layout = _Layout()
    (place,) = layout.write([array], lend=True)
    if isinstance(place, bytes):
        return memoryview(bytearray(place))
    return pool.Loan.take(*layout.regions)[pool.START :][: array.nbytes]


class Borrowed:
    """The sender's own memory, which must be copied before the sender goes on."""

    kind = "borrowed"

    def __init__(self, memory: memoryview) -> None:
        self._memory = memory

    def view(self, offset: int, size: int) -> memoryview:
        return self._memory[offset : offset + size]


class _Packer(Pickler):
    """Keeps small arrays in the pickle, which costs less than a place for each."""

    def reduce_array(self, obj: Any, defer: Any) -> Any:  # type: ignore[override]
        is_small = (
            type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)
            and obj.nbytes <= _SMALL_BYTES
        )
        if is_small and (reduced := arrays().reduce_small(obj)):
            counters.own.process[COPIED_BYTES] += obj.nbytes
            return reduced
        return super().reduce_array(obj, defer)


class _Layout:
    def __init__(self, frozen: bool = False, borrow: bool = False) -> None:
        self.frozen = frozen
        self._borrow = borrow
        self.regions: dict[Region, int] = {}
        self.copied = 0
        self._inline = 0
        self._buffers = 0

    def place(self, memory: Any) -> Any:
        """The place of `memory`, or `memory` itself if it must wait for `fill`."""
        if isinstance(memory, tuple):
            region, offset, size = memory
            counters.own.process[ZERO_COPY_BYTES] += size
            return self._index(region), offset, size, False
        size = memory.nbytes
        self.copied += size
        if self._inline + size <= INLINE_BYTES:
            self._inline += size
            return memory.tobytes()
        if self._lends(memory) and self._buffers < _MOST_OWN_BUFFERS and not self.frozen:
            self._buffers += 1
            if self._borrow and memory.flags.c_contiguous:
                return self._index(Borrowed(arrays().raw_bytes(memory))), 0, size, False
            return self.write([memory], lend=True)[0]
        return memory

    def fill(self, places: list[Any]) -> None:
        """Put all that is neither inline nor lent into one region."""
        rest = [i for i, place in enumerate(places) if type(place) not in (bytes, tuple)]
        if rest:
            for i, place in zip(rest, self.write([places[i] for i in rest]), strict=True):
                places[i] = place

    def _lends(self, memory: Any) -> bool:
        return type(memory) is not Chunks and memory.nbytes >= OWN_BUFFER_BYTES

    def _index(self, region: Any) -> int:
        return self.regions.setdefault(region, len(self.regions))

    def write(self, memories: list[Any], lend: bool = False) -> list[Place]:
        room = sum([memory.nbytes + 63 & ~63 for memory in memories]) or 64
        try:
            if self.frozen:
                region, fresh = Region.create(FROZEN, pool.START + room), True
            else:
                buffer = pool.acquire(room)
                region, fresh = buffer.region, buffer.uses == 1
                lingering.sweep_soon()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            counters.own.process[FALLBACKS] += 1
            return [memory.tobytes() for memory in memories]
        places: list[Place] = []
        offset = pool.START
        for memory in memories:
            size = memory.nbytes
            if type(memory) is Chunks:
                start = offset
                for chunk in memory:
                    if fresh:
                        region.write(start, memoryview(chunk))
                    else:
                        region.view(start, len(chunk))[:] = chunk
                    start += len(chunk)
            elif self.frozen or (fresh and memory.flags.c_contiguous):
                region.write(offset, arrays().raw_bytes(memory))
            else:
                arrays().copy_into(region.view(offset, size), memory)
            kept = lend or (self.frozen and self._lends(memory))
            places.append((self._index(region), offset, size, not kept))
            offset += size + 63 & ~63
        return places


@interrupts.protected
def adopt(fds: Sequence[int]) -> Attached:
    """Map the regions of an arriving parcel. A failure is kept for whoever opens the parcel."""
    if -1 in fds:
        close_all(fds)
        return OSError(errno.EMFILE, "too many open files to receive these arrays: raise ulimit -n")
    attached: list[Region | memoryview] = []
    for index, fd in enumerate(fds):
        try:
            region = Region.adopt(fd)
        except (OSError, MemoryError) as error:
            close_all(fds[index + 1 :])
            return error
        attached.append(pool.Loan.take(region) if region.kind == POOLED else region)
    return attached


@interrupts.protected
def adopt_descriptors(descriptors: Iterable[Descriptor]) -> Attached:
    return adopt([descriptor.detach() for descriptor in descriptors])


def unpack(body: bytes, attached: Attached = ()) -> Any:
    if body[0] == 0x80:  # the opcode that starts a pickle
        return pickle.loads(body)
    if isinstance(attached, Exception):
        raise attached
    if type(places := marshal.loads(body)) is tuple:  # from `pack_one_array`
        import numpy  # and not `arrays()`, whose import would slow an actor's first such call

        call, position, shape, dtype, place = places
        name, args, kwargs = pickle.loads(call)
        args.insert(position, numpy.ndarray(shape, dtype, _memory_at(place, attached)))
        return name, args, kwargs
    data = _memory_at(places[0], attached, may_copy=False)
    buffers = [_memory_at(place, attached) for place in places[1:]]
    return without_gc(pickle.loads, data, buffers=buffers)


def _memory_at(place: Place, attached: Sequence[Region | memoryview], may_copy: bool = True) -> Any:
    if isinstance(place, bytes):
        return bytearray(place)
    index, offset, size, copy = place
    source = attached[index]
    view = (
        source[offset : offset + size] if type(source) is memoryview else source.view(offset, size)
    )
    return bytearray(view) if copy and may_copy else view


def weight(body: bytes, attached: Attached) -> int:
    """About how many bytes of its own an arrived parcel holds."""
    if isinstance(attached, Exception):
        return len(body)
    return len(body) + sum(len(a) for a in attached if isinstance(a, memoryview))
