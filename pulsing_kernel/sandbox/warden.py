"""The parent of one sandbox. It watches the limits, and leaves no process behind.

Its *lifeline* is a socket to whoever asked for the sandbox. A Spec comes in on it; the first
process's id and, in the end, a Verdict go out. When the other end closes, the sandbox ends.
"""

import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import msgspec

from pulsing_kernel.sandbox import confine, family, grants, homes, usage
from pulsing_kernel.sandbox.mediator import Mediator
from pulsing_kernel.sandbox.spec import Spec, Verdict, file_size_limit

_BUSY_SECONDS, _RESTING_SECONDS = 0.01, 0.25  # between two looks at the limits
_decode_spec = msgspec.json.Decoder(Spec).decode


def guard(
    lifeline: socket.socket, channel: list[int], inmate: Callable[[Spec], object]
) -> NoReturn:
    """Run `inmate(spec)` in a confined child, which alone keeps `channel` and the output."""
    made: str | None = None
    try:
        family.become_subreaper()
        spec = _decode_spec(lifeline.recv(1 << 18))
        if spec.abi:
            confine.drop_privileges()
        if (home := spec.home) is None:
            home = made = homes.make()
        verdict = _Warden(lifeline, spec, home).run(channel, inmate)
    except Exception as error:
        verdict = Verdict(f"could not be started: {error}")
    _end_descendants()
    if made is not None:
        homes.remove(made)
    with suppress(OSError):
        lifeline.send(msgspec.json.encode(verdict))
    os._exit(0)


class _Warden:
    def __init__(self, lifeline: socket.socket, spec: Spec, home: str) -> None:
        self._lifeline = lifeline
        self._spec = spec
        self._home = home
        self._writable = [*grants.writable(spec), home]

    def run(self, channel: list[int], inmate: Callable[[Spec], object]) -> Verdict:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not (pid := os.fork()):
            try:
                ours.close()
                self._lifeline.close()
                self._confine(theirs)
                inmate(self._spec)
            finally:
                os._exit(1)
        theirs.close()
        for fd in channel:
            os.close(fd)
        for fd in (1, 2):
            os.dup2(0, fd)
        self._lifeline.send(b"%d" % pid)
        alarms, ring = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        problem, listeners, _, _ = socket.recv_fds(ours, 4096, 1)
        if problem != b"ok":
            return Verdict(f"could not be sandboxed: {problem.decode() or 'it was killed'}")
        return self._watch(pid, alarms, [Mediator(fd, self._writable) for fd in listeners])

    def _confine(self, warden: socket.socket) -> None:
        with warden:
            try:
                listener = confine.enter(self._spec, self._home, self._writable)
            except Exception as error:
                hint = ": install libseccomp2" if "libseccomp" in str(error) else ""
                warden.send(f"{error}{hint}".encode(errors="replace"))
                raise
            socket.send_fds(warden, [b"ok"], [] if listener is None else [listener])
        if listener is not None:
            os.close(listener)

    def _watch(self, pid: int, alarms: int, mediators: list[Mediator]) -> Verdict:
        poller = select.poll()
        for fd in (self._lifeline.fileno(), alarms, *(m.listener for m in mediators)):
            poller.register(fd, select.POLLIN)
        pause, due, before = _BUSY_SECONDS, time.monotonic() + _BUSY_SECONDS, (0, 0)
        while (code := _reap(pid)) is None:
            for fd, event in poller.poll(max(due - time.monotonic(), 0) * 1000):
                if fd == self._lifeline.fileno():
                    return Verdict("was ended by its host")
                if fd == alarms:
                    if signal.SIGTERM in os.read(alarms, 4096):
                        return Verdict("ended with its node")
                elif event & select.POLLIN:
                    mediators[0].answer()
                else:  # no filtered process is left
                    poller.unregister(fd)
            if (now := time.monotonic()) >= due:
                pids = family.tree(os.getpid())[1:]
                used, verdict = usage.measure(pids, self._spec.limits)
                if verdict is not None:
                    return verdict
                resting, before = before == (len(pids), used >> 20), (len(pids), used >> 20)
                pause = min(pause * 1.2, _RESTING_SECONDS) if resting else _BUSY_SECONDS
                due = now + max(pause, min(10 * (time.monotonic() - now), _RESTING_SECONDS))
        if code == -signal.SIGXFSZ:
            most = file_size_limit(self._spec.limits.file_size)
            return Verdict(f"wrote a file over {most}", "file_size", code)
        return Verdict(family.describe_exit(code), None, code)


def _reap(wanted: int) -> int | None:
    """Wait for the children that have ended, up to the wanted one, and give its exit code."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == wanted:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _end_descendants() -> None:
    """A whole group dies at once, so that forking cannot outrun this. Orphans come back here."""
    own = os.getpgrp()
    while children := family.children(os.getpid()):
        for pid in children:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                if (group := os.getpgid(pid)) != own:
                    os.killpg(group, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)
