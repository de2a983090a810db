"""What a new process does to itself before it runs code that is not trusted."""

import ctypes
import fcntl
import os
import resource
import signal
import struct
import termios
from contextlib import suppress

from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.sandbox import landlock, places, seccomp
from pulsing_kernel.sandbox.spec import Spec

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_OPEN_FILES = 4096


def prepare() -> None:
    """Do in the template what every worker would repeat. A failure shows when one starts."""
    places.readable()
    with suppress(ServiceError, RuntimeError, OSError):
        for network in (False, True):
            seccomp.programs(landlock.abi(), network, False)


def drop_privileges() -> None:
    """Root keeps its user id, but nothing that an ordinary user lacks, even after an exec."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    if _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or _libc.capset(header, bytes(24)):
        raise OSError(f"privileges cannot be dropped: {os.strerror(ctypes.get_errno())}")


def enter(spec: Spec, home: str, writable: list[str]) -> int | None:
    """Gives the descriptor for the mediator, unless the user has turned the sandbox off."""
    os.setsid()
    if spec.terminal:
        os.dup2(1, 0)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    root = spec.root or home
    try:
        os.chdir(root)
    except PermissionError:
        raise OSError(f"{root} belongs to another user, and a sandbox has no privileges") from None
    if os.getcwd() != root:
        raise OSError(f"its root {root} has been replaced by a link")
    os.environ.clear()
    os.environ.update(places.environment(home) | spec.env)
    if spec.abi and "/dev/shm" in spec.write:  # the grant that process pools need
        os.environ["PYTHONPATH"] = ":".join(filter(None, [places.STARTUP, os.getenv("PYTHONPATH")]))
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"1000")
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_NOFILE, _OPEN_FILES)
    _limit(resource.RLIMIT_FSIZE, spec.limits.file_size)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if not spec.abi:
        return None
    filters = seccomp.programs(spec.abi, spec.network, spec.gpu)
    landlock.restrict(spec, writable)
    return seccomp.install(*filters)


def _limit(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (most, most))
