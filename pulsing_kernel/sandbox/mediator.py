"""Answers the system calls that Landlock does not cover, and that seccomp cannot judge alone.

A change of mode, owner or times is made here, to a file that has first been opened and found to be
under a writable folder. The caller never resumes such a call, so a swapped path gains it nothing.
"""

import ctypes
import errno
import fcntl
import os
import re
import stat
import struct
from contextlib import ExitStack, suppress

from pulsing_kernel.sandbox import family, seccomp
from pulsing_kernel.sandbox.grants import within

_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x80082102
_CONTINUE = 1
_AT_FDCWD, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
_OWN_DESCRIPTOR = re.compile(rb"^/(?:proc/self|proc/thread-self|dev)/fd/")
_libc = ctypes.CDLL(None, use_errno=True)


class Mediator:
    def __init__(self, listener: int, writable: list[str]) -> None:
        self.listener = listener
        self._writable = writable
        names = *seccomp.METADATA, *seccomp.SIGNALS, *seccomp.TUNING, "truncate"
        self._names = {seccomp.number(name): name for name in names}

    def answer(self) -> None:
        notification = bytearray(_NOTIFICATION.size)
        with suppress(FileNotFoundError):  # the caller was interrupted
            fcntl.ioctl(self.listener, _RECEIVE, notification)
            ident, thread, _, number, _, _, *args = _NOTIFICATION.unpack(notification)
            name, error, flags = self._names[number], 0, 0
            try:
                if name in seccomp.SIGNALS or name in seccomp.TUNING:
                    _check_target(_int(args[0]), name == "kill")
                    flags = _CONTINUE  # safe, since its arguments are in registers
                else:
                    with ExitStack() as opened:
                        self._change(name, _Caller(self.listener, ident, thread, opened), *args)
            except OSError as refusal:
                error = refusal.errno or errno.EPERM
            except ValueError, OverflowError:
                error = errno.EINVAL
            fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(ident, 0, -error, flags))

    def _change(self, name: str, caller: _Caller, *args: int) -> None:
        if name in ("fchmod", "fchown"):
            file, args = caller.find(args[0], None, 0), args[1:]
        elif name in ("fchmodat", "fchownat", "utimensat"):
            flags = {"fchmodat": 0, "fchownat": args[4], "utimensat": args[3]}[name]
            file, args = caller.find(args[0], args[1] or None, flags), args[2:]
        else:
            file, args = caller.find(_AT_FDCWD, args[0], _NO_FOLLOW * (name == "lchown")), args[1:]
        status = self._check_file(file)
        if name == "truncate":
            os.truncate(file, args[0])
        elif name == "utimensat":
            times = caller.read(args[0], 32).ljust(32, b"\xff") if args[0] else None
            if _libc.utimensat(_AT_FDCWD, file.encode(), times, 0):
                raise OSError(ctypes.get_errno(), name)
        elif "chmod" in name:
            os.chmod(file, args[0] & (0o7777 if stat.S_ISDIR(status.st_mode) else 0o1777))
        elif os.geteuid():  # tar and cp expect root's chown to succeed; files stay root's
            os.chown(file, _int(args[0]), _int(args[1]))

    def _check_file(self, file: str) -> os.stat_result:
        path, status = os.readlink(file), os.stat(file)
        if not any(within(path, folder) for folder in self._writable):
            raise PermissionError(errno.EPERM, path)
        # In another mount namespace, that path could be another file.
        if status.st_nlink and not os.path.samestat(status, os.lstat(path)):
            raise PermissionError(errno.EPERM, path)
        return status


class _Caller:
    """The thread that is waiting in a system call."""

    def __init__(self, listener: int, ident: int, thread: int, opened: ExitStack) -> None:
        self._opened = opened
        self._proc = self._open(f"/proc/{thread}".encode(), os.O_PATH, None)
        fcntl.ioctl(listener, _IS_VALID, struct.pack("Q", ident))  # its id has not been reused

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self._open(b"mem", os.O_RDONLY, self._proc), size, address)

    def find(self, folder: int, address: int | None, flags: int) -> str:
        """A path by which this process reaches the file that the caller means."""
        start = b"cwd" if _int(folder) == _AT_FDCWD else b"fd/%d" % _int(folder)
        path = b"" if address is None else self.read(address, 4097).partition(b"\0")[0]
        mode = os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0)
        if address is None or (not path and flags & _EMPTY_PATH):
            fd = self._open(start, os.O_PATH, self._proc)
        elif path.startswith(b"/"):
            fd = self._open(_OWN_DESCRIPTOR.sub(b"fd/", path), mode, self._proc)
        else:
            fd = self._open(path, mode, self._open(start, os.O_PATH, self._proc))
        return f"/proc/self/fd/{fd}"

    def _open(self, path: bytes, mode: int, folder: int | None) -> int:
        fd = os.open(path, mode, dir_fd=folder)
        self._opened.callback(os.close, fd)
        return fd


def _check_target(pid: int, may_be_group: bool) -> None:
    """A sandbox has sessions of its own, so a group with one of its processes has no others."""
    ours = family.tree(os.getpid())[1:]
    if pid > 0:
        if any(os.path.exists(f"/proc/{process}/task/{pid}") for process in ours):
            return
        os.getpgid(pid)  # raises if there is no such process
    elif may_be_group and pid != -1:
        if pid == 0 or -pid in map(family.group_of, ours):
            return
        os.killpg(-pid, 0)  # likewise
    raise PermissionError(errno.EPERM, pid)


def _int(register: int) -> int:
    return ctypes.c_int(register).value
