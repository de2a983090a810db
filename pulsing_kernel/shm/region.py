"""A region is one memfd, mapped at most once in each process that holds it."""

import bisect
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import contextmanager, nullcontext
from itertools import pairwise

from pulsing_kernel.shm import linux
from pulsing_kernel.shm.budget import available_memory

SHARED = "shared"  # everyone sees everyone's writes
READONLY = "readonly"  # mapped copy-on-write, since NumPy does not always honour its own flag
POOLED = "pooled"  # carries an ordinary array to one receiver, then is used again
FROZEN = "frozen"  # never changes; each reader gets its own copy-on-write pages
COUNTERS = "counters"

LARGE_SIZE = 16 << 20  # from here on, huge pages and helping threads are worth their cost
_MOST_HELPERS = 4
_CHECKED_SIZE = 8 << 20  # smaller requests are not worth asking how much memory is free

_lock = threading.RLock()  # re-entrant, because collecting a region takes it
_by_id: weakref.WeakValueDictionary[int, Region] = weakref.WeakValueDictionary()
_spans: list[tuple[int, int, int]] = []  # start, end and id of shared regions, by address
observers: list[
    Callable[[int, int | None], None]
] = []  # told (id, size), and (id, None) at the end


class Window(ctypes.c_char * (1 << 46)):  # type: ignore[misc]
    """Exposes a region's memory, and keeps the region mapped while any view of it lives."""

    region: Region

    @classmethod
    def open(cls, region: Region, offset: int, size: int) -> memoryview:
        window = cls.from_address(region.address)
        window.region = region
        return memoryview(window).cast("B")[offset : offset + size]


class Region:
    """Owns a descriptor and its mapping. The memory is freed with its last holder anywhere."""

    def __init__(self, fd: int, kind: str) -> None:
        self.fd = fd
        self.kind = kind
        self.address, self.shared = 0, False  # for `__del__`, if it cannot be mapped
        self.described = 0  # arrays in it whose shape the node has been told
        status = os.fstat(fd)
        self.id, self.size = status.st_ino, status.st_size
        self.address = linux.map_file(fd, self.size, private=kind in (READONLY, FROZEN))
        self.shared = kind in (SHARED, READONLY)
        with _lock:
            if kind != FROZEN:
                _by_id[self.id] = self
            if self.shared:
                bisect.insort(_spans, (self.address, self.address + self.size, self.id))
                for observer in observers:
                    observer(self.id, self.size)

    @classmethod
    def create(cls, kind: str, size: int) -> Region:
        """A new region of zeros. Raises MemoryError if the machine could not fill it."""
        if size >= _CHECKED_SIZE and kind != COUNTERS and size > (free := available_memory()):
            raise MemoryError(f"cannot share {size:,} bytes: only {free:,} bytes are free")
        return cls(linux.create(kind, size), kind)

    @classmethod
    def adopt(cls, fd: int) -> Region:
        """Take over a descriptor that another process sent."""
        with _lock:
            region = _by_id.get(os.fstat(fd).st_ino)
            if region is None:
                return cls(fd, linux.kind_of(fd))
        os.close(fd)
        return region

    def fileno(self) -> int:
        return self.fd

    def view(self, offset: int, size: int) -> memoryview:
        return Window.open(self, offset, size)

    def write(self, offset: int, data: memoryview) -> None:
        """Fill pages that are still untouched: twice as fast as faulting them in one by one.

        Only one thread at a time can write to a file, but others can help through its mapping.
        """
        page, end = linux.HUGE_PAGE, offset + len(data)
        pieces = iter([*pairwise([offset, *range(offset // page * page + page, end, page), end])])

        def assist(number: int) -> None:
            huge = number == 0
            for start, stop in pieces:
                huge = huge and (stop - start < page or linux.make_huge(self.fd, start))
                linux.prefault(self.address + start, stop - start)
                self.view(start, stop - start)[:] = data[start - offset : stop - offset]

        worthwhile = len(data) >= LARGE_SIZE and self.kind in (SHARED, POOLED)
        with helpers(assist) if worthwhile else nullcontext():
            for start, stop in pieces:
                while start < stop:
                    start += os.pwrite(self.fd, data[start - offset : stop - offset], start)

    def close_descriptor(self) -> None:
        """Keep only the mapping. The region can then no longer be sent on."""
        os.close(self.fd)
        self.fd = -1

    def make_private(self) -> None:
        """From now on, keep this process's writes to itself."""
        linux.map_file(self.fd, self.size, private=True, at=self.address)
        _by_id.pop(self.id, None)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.shared and _spans:
            with _lock:
                del _spans[bisect.bisect_left(_spans, (self.address, 0, 0))]
                for observer in observers:
                    observer(self.id, None)
        if self.address and linux:  # module globals are None late in interpreter shutdown
            linux.unmap(self.address, self.size)
            self.address = 0
        if self.fd >= 0:
            close(self.fd)


def helper_count() -> int:
    return min(len(os.sched_getaffinity(0)) - 1, _MOST_HELPERS)


@contextmanager
def helpers(assist: Callable[[int], None]) -> Generator[None]:
    """Run `assist` on the other cores during the block. Each thread is given its number."""
    threads = [threading.Thread(target=assist, args=[number]) for number in range(helper_count())]
    for thread in threads:
        thread.start()
    yield
    for thread in threads:
        thread.join()


def containing(address: int) -> Region | None:
    """The shared region that holds `address`, if any."""
    with _lock:
        index = bisect.bisect_left(_spans, (address + 1, 0, 0))
        if index:
            start, end, region_id = _spans[index - 1]
            if start <= address < end:
                return _by_id.get(region_id)
    return None


def by_id(region_id: int) -> Region | None:
    return _by_id.get(region_id)


def held() -> list[Region]:
    """Every shared region that this process has mapped."""
    with _lock:
        return [region for region in list(_by_id.values()) if region.shared]


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
