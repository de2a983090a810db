"""The part of confinement that is about system calls.

Two filters are stacked. The first lists the calls that exist at all, so that what a future kernel
adds stays out. The second refuses some by their arguments, and sends some to the `mediator`.
"""

import ctypes
import errno
import os
import socket
import stat
from collections.abc import Iterator
from functools import cache
from typing import Any

from pulsing_kernel.sandbox import landlock

METADATA = "chmod fchmod fchmodat chown fchown lchown fchownat utimensat".split()  # noqa: SIM905
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo".split()  # noqa: SIM905
TUNING = "prlimit64 sched_setaffinity sched_setparam sched_setscheduler".split()  # noqa: SIM905
_ATTRIBUTES = [f"{on}{verb}xattr" for on in ("", "l", "f") for verb in ("get", "set", "remove")]
_ORDINARY = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile splice
    tee copy_file_range open openat creat close close_range dup dup2 dup3 pipe pipe2 fcntl ioctl
    flock fsync fdatasync sync_file_range fadvise64 readahead fallocate truncate ftruncate
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir rename renameat renameat2 link
    linkat symlink symlinkat unlink unlinkat mknod mknodat umask listxattr llistxattr flistxattr
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall
    memfd_create membarrier mbind get_mempolicy set_mempolicy pkey_alloc pkey_free pkey_mprotect
    map_shadow_stack fork vfork clone execve execveat exit exit_group wait4 waitid arch_prctl prctl
    set_tid_address set_robust_list rseq futex futex_waitv restart_syscall pidfd_open
    pidfd_send_signal getpid getppid gettid getpgid getpgrp getsid setpgid setsid
    getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid
    setresuid setresgid setfsuid setfsgid capget getrlimit setrlimit getrusage getpriority
    setpriority sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_getattr
    sched_get_priority_max sched_get_priority_min getcpu uname sysinfo times getrandom
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
    signalfd signalfd4 pause alarm getitimer setitimer time gettimeofday clock_gettime clock_getres
    nanosleep clock_nanosleep timer_create timer_delete timer_gettime timer_settime timer_getoverrun
    timerfd_create timerfd_gettime timerfd_settime select pselect6 poll ppoll eventfd eventfd2
    epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    socket socketpair bind connect listen accept accept4 shutdown getsockname getpeername
    getsockopt setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg
"""
_INT = 0xFFFFFFFF
_NEW_NAMESPACES = [1 << bit for bit in (17, 25, 26, 27, 28, 29, 30)]
_CLONE_PARENT = 0x8000
_PR_SET_DUMPABLE = 4
_F_SETOWN, _F_SETOWN_EX = 8, 15
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8

_MFD_HUGETLB = 4
_libc = ctypes.CDLL(None, use_errno=True)
Rule = tuple[Any, ...]  # an action, a call's name, then conditions on its arguments


class _Program(ctypes.Structure):
    _fields_ = (("instructions", ctypes.c_ushort), ("code", ctypes.c_char_p))


@cache
def number(name: str) -> int:
    """A call's number here. It is negative if this processor has no such call."""
    import pyseccomp as sc

    return int(sc.resolve_syscall(sc.Arch.NATIVE, name))


@cache
def programs(abi: int, network: bool, gpu: bool) -> tuple[bytes, bytes]:
    """The filters, compiled. Raises RuntimeError without libseccomp."""
    import pyseccomp as sc

    number("seccomp")
    try:
        return _known_calls(), _compile(sc.ALLOW, _exceptions(abi, network, gpu))
    except OSError as error:
        raise OSError(f"this machine lacks seccomp with notifications ({error})") from None


def install(known: bytes, exceptions: bytes) -> int:
    """Filter this process, which must have one thread. Gives the descriptor for the mediator."""
    listener = _load(exceptions, _NEW_LISTENER)
    _load(known, 0)
    return listener


@cache
def _known_calls() -> bytes:
    import pyseccomp as sc

    names = [*_ORDINARY.split(), *METADATA, *SIGNALS, *TUNING, *_ATTRIBUTES]
    return _compile(sc.ERRNO(errno.ENOSYS), ((sc.ALLOW, name) for name in names))


def _exceptions(abi: int, network: bool, gpu: bool) -> Iterator[Rule]:
    import pyseccomp as sc

    def bits(index: int, mask: int, value: int | None = None) -> object:
        return sc.Arg(index, sc.MASKED_EQ, mask, mask if value is None else value)

    deny = sc.ERRNO(errno.EPERM)
    # Files. An extended attribute can hold an access list, which is a mode by another name.
    yield from ((sc.NOTIFY, name) for name in METADATA)
    yield from ((sc.ERRNO(errno.ENOTSUP), name) for name in _ATTRIBUTES)
    for bit in (stat.S_ISUID, stat.S_ISGID):
        for name, at in (("creat", 1), ("mknod", 1), ("mknodat", 2)):
            yield deny, name, bits(at, bit)
        for creates in (os.O_CREAT, os.O_TMPFILE):
            yield deny, "open", bits(1, creates), bits(2, bit)
            yield deny, "openat", bits(2, creates), bits(3, bit)
    if abi < landlock.WITH_TRUNCATION:
        yield sc.NOTIFY, "truncate"
        for name, at in (("open", 1), ("openat", 2)):
            for unwritable in (os.O_RDONLY, os.O_ACCMODE & 3):
                yield deny, name, bits(at, os.O_TRUNC | 3, os.O_TRUNC | unwritable)
    # The second byte of an ioctl is its family. Terminals' is "T"; several change a file's flags.
    if gpu:
        families = [bits(1, 0xFF00, family << 8) for family in b"fvrX\x89\x94"]
    else:
        families = [bits(1, 256 << bit, (~ord("T") & 1 << bit) << 8) for bit in range(8)]
    yield from ((sc.ERRNO(errno.ENOTTY), "ioctl", family) for family in families)

    # Sockets. Of a pair, only a datagram one could be pointed at another address.
    yield deny, "socketpair", sc.Arg(0, sc.NE, socket.AF_UNIX)
    yield from ((deny, "socketpair", bits(1, 15, kind)) for kind in (2, 3))
    if network:
        others = set(range(socket.AF_INET6)) - {socket.AF_INET}
        yield from ((deny, "socket", sc.Arg(0, sc.EQ, family)) for family in others)
        yield deny, "socket", sc.Arg(0, sc.GT, socket.AF_INET6)
    else:
        yield from ((deny, name) for name in ("socket", "bind", "connect", "listen"))

    # Processes. None may leave the warden's tree, or hide its memory from it.
    yield from ((deny, "clone", bits(0, flag)) for flag in (*_NEW_NAMESPACES, _CLONE_PARENT))
    yield sc.ERRNO(0), "prctl", bits(0, _INT, _PR_SET_DUMPABLE)
    yield deny, "memfd_create", bits(1, _MFD_HUGETLB)
    yield from ((sc.NOTIFY, name, sc.Arg(0, sc.NE, 0)) for name in TUNING)
    yield deny, "setpriority", sc.Arg(0, sc.NE, os.PRIO_PROCESS)
    yield deny, "setpriority", sc.Arg(1, sc.NE, 0)
    if abi < landlock.WITH_SIGNALS:
        yield from ((sc.NOTIFY, name) for name in SIGNALS)
        yield from ((sc.ERRNO(errno.ENOSYS), name) for name in ("pidfd_open", "pidfd_send_signal"))
        yield from ((deny, "fcntl", bits(1, _INT, verb)) for verb in (_F_SETOWN, _F_SETOWN_EX))


def _compile(default: int, rules: Iterator[Rule]) -> bytes:
    import pyseccomp as sc

    compiler = sc.SyscallFilter(default)
    compiler.set_attr(sc.Attr.ACT_BADARCH, sc.KILL_PROCESS)
    compiler.set_attr(sc.Attr.CTL_OPTIMIZE, 2)  # a tree of calls, in place of a list
    for action, name, *conditions in rules:
        if number(name) >= 0:
            compiler.add_rule(action, number(name), *conditions)
    reading, writing = os.pipe()  # the largest filter is 32 KiB, which a pipe holds
    with open(reading, "rb") as program:
        with open(writing, "wb") as file:
            compiler.export_bpf(file)
        return program.read()


def _load(code: bytes, flags: int) -> int:
    program = _Program(len(code) // 8, code)
    result: int = _libc.syscall(number("seccomp"), _SET_MODE_FILTER, flags, ctypes.byref(program))
    if result < 0:
        raise OSError(f"seccomp with notifications is refused: {os.strerror(ctypes.get_errno())}")
    return result
