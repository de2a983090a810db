"""The Linux calls behind shared memory."""

import ctypes
import mmap
import os
import resource
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_MAP_FAILED = ctypes.c_void_p(-1).value
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MADV_POPULATE_READ = 22

unmap = _libc.munmap


def create(kind: str, size: int) -> int:
    """A new memfd of `size` bytes, none of them allocated yet. Its name records `kind`."""
    fd = os.memfd_create(f"pulsing-{kind}")
    os.ftruncate(fd, size)
    return fd


def kind_of(fd: int) -> str:
    """The `kind` that the memfd was created with."""
    return os.readlink(f"/proc/self/fd/{fd}").removeprefix("/memfd:pulsing-").split()[0]


def written_size(fd: int) -> int:
    """Where the last page that was written to ends."""
    end = 0
    with suppress(OSError):  # there is no more data
        while True:
            end = os.lseek(fd, os.lseek(fd, end, os.SEEK_DATA), os.SEEK_HOLE)
    return end


def map_file(fd: int, size: int, *, private: bool, at: int | None = None) -> int:
    """Map `fd` and return the address. Python's `mmap` would spend a second descriptor on it."""
    flags = mmap.MAP_PRIVATE | _MAP_NORESERVE if private else mmap.MAP_SHARED
    flags |= _MAP_FIXED if at else 0
    address: int = _libc.mmap(at, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, 0)
    if address == _MAP_FAILED:
        raise MemoryError(f"cannot map {size:,} shared bytes: {os.strerror(ctypes.get_errno())}")
    return address


def prefault(address: int, size: int) -> None:
    """Fill the page tables in one call. Kernels before 5.14 decline, and fault page by page."""
    _libc.madvise(address, size, _MADV_POPULATE_READ)


def raise_descriptor_limit() -> int:
    """Lift the soft limit on open files to the hard one, and return it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard
