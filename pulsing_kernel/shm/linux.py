"""The Linux calls behind shared memory.

Conda's Python is built for an older C library, and lacks `os.memfd_create` and the names of seals.
"""

import ctypes
import fcntl
import mmap
import os
import resource
import time
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_MAP_FAILED = ctypes.c_void_p(-1).value
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MADV_POPULATE_READ, _MADV_COLLAPSE = 22, 25
HUGE_PAGE = 2 << 20
_HUGE_SECONDS = 0.001  # about what as many small pages cost
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_SEAL_SHRINK, _SEAL_GROW, _SEAL_WRITE = 2, 4, 8

unmap = _libc.munmap


def create(kind: str, size: int, *, sealable: bool = False) -> int:
    """A new memfd of `size` bytes, none of them allocated yet. Its name records `kind`."""
    flags = _MFD_CLOEXEC | _MFD_ALLOW_SEALING * sealable
    fd: int = _libc.memfd_create(f"pulsing-{kind}".encode(), flags)
    if fd < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    os.ftruncate(fd, size)
    return fd


def seal(fd: int) -> None:
    """Fix its size and content for good."""
    fcntl.fcntl(fd, _F_ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW | _SEAL_WRITE)


def is_sealed(fd: int) -> bool:
    """Whether nobody can change or shrink it. Raises OSError for anything but shared memory."""
    return not (_SEAL_SHRINK | _SEAL_WRITE) & ~fcntl.fcntl(fd, _F_GET_SEALS)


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
    skew = address % mmap.PAGESIZE
    _libc.madvise(address - skew, size + skew, _MADV_POPULATE_READ)


def make_huge(fd: int, offset: int) -> bool:
    """Have one huge page where a write is about to come. Says whether more are worth asking for.

    They are not before Linux 6.1, when memory is fragmented, or when a hypervisor has taken them.
    """
    room = _libc.mmap(None, 2 * HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if room == _MAP_FAILED:
        return False
    try:
        aligned, began = -(-room // HUGE_PAGE) * HUGE_PAGE, time.thread_time()
        _libc.mmap(aligned, HUGE_PAGE, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, fd, offset)
        prefault(aligned, 1)  # Linux wants one small page to begin with
        refused = _libc.madvise(aligned, HUGE_PAGE, _MADV_COLLAPSE)
        return not refused and time.thread_time() - began < _HUGE_SECONDS
    finally:
        unmap(room, 2 * HUGE_PAGE)


def raise_descriptor_limit() -> int:
    """Lift the soft limit on open files to the hard one, and return it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard
