"""The part of confinement that is about paths, and on newer kernels about signals."""

import os
import stat
from functools import cache

import py_landlock as ll
from py_landlock import AccessFs as Fs

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.sandbox import places
from pulsing_kernel.sandbox.spec import Spec

OLDEST = 2  # before it, no file could be moved between folders
WITH_TRUNCATION = 3
WITH_SIGNALS = 6

_READ = int(Fs.EXECUTE | Fs.READ_FILE | Fs.READ_DIR)
_EVERYTHING = 2 * int(Fs.TRUNCATE) - 1  # ioctls are left to seccomp
_WRITE = _EVERYTHING & ~int(Fs.MAKE_CHAR | Fs.MAKE_BLOCK)
_OF_A_FILE = int(Fs.EXECUTE | Fs.READ_FILE | Fs.WRITE_FILE | Fs.TRUNCATE)


@cache
def abi() -> int:
    """This kernel's version of Landlock. Raises ServiceError if that is not enough."""
    try:
        if (version := int(ll.get_abi_version())) >= OLDEST:
            return version
        problem = f"its Landlock has ABI {version}"
    except ll.LandlockError as error:
        problem = str(error)
    raise ServiceError(
        Code.UNAVAILABLE,
        f"this machine cannot enforce the sandbox, which needs Linux 5.19 or later with Landlock "
        f"enabled: {problem}. Only sandbox=False runs code without it, unconfined.",
    )


def restrict(spec: Spec, writable: list[str]) -> None:
    """Confine this process, which must have one thread, and all that it starts."""
    readable = [*places.readable(), *places.OF_ITSELF, *spec.read]
    writable = [*writable, *places.DEVICES, *(["/proc/self/fd/0"] * spec.terminal)]
    if spec.network:
        readable += places.FOR_NETWORK
    if spec.gpu:
        drivers, devices = places.for_gpu()
        readable, writable = readable + drivers, writable + devices
    handled = _EVERYTHING if spec.abi >= WITH_TRUNCATION else _EVERYTHING & ~int(Fs.TRUNCATE)
    scoped = ll.Scope.SIGNAL | ll.Scope.ABSTRACT_UNIX_SOCKET if spec.abi >= WITH_SIGNALS else 0
    ruleset = ll.create_ruleset(ll.RulesetAttr(handled, 0, scoped))
    for paths, access in ((places.editable(), Fs.READ_DIR), (readable, _READ), (writable, _WRITE)):
        for path in paths:
            _allow(ruleset, path, int(access) & handled, is_grant=path in spec.read + spec.write)
    ll.restrict_self(ruleset, None)
    os.close(ruleset)


def _allow(ruleset: ll.RulesetFd, path: str, access: int, is_grant: bool) -> None:
    try:
        fd = os.open(path, os.O_PATH)
    except OSError:  # what is not there needs no rule
        return
    # An earlier worker may have swapped a granted path for a link that leads elsewhere.
    if not is_grant or os.readlink(f"/proc/self/fd/{fd}") == path:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            access &= _OF_A_FILE
        if access:
            ll.add_rule(ruleset, ll.PathBeneathAttr(access, fd))
    os.close(fd)
