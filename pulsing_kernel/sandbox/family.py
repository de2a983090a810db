"""The Linux calls about a process's descendants."""

import ctypes
import os
import signal
import time

_PR_SET_CHILD_SUBREAPER = 36


def become_subreaper() -> None:
    """Inherit orphaned descendants, so that they can be waited for and ended."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def cpu_seconds(pid: int) -> float:
    """Read a process's CPU clock, as clock_getcpuclockid(3) names it. Raises OSError."""
    return time.clock_gettime(~pid << 3 | 2)


def children(pid: int) -> list[int]:
    found: list[int] = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as file:
                found += map(int, file.read().split())
    except OSError:  # it ended meanwhile
        pass
    return found


def tree(pid: int) -> list[int]:
    """A process and its descendants. psutil would read every process on the machine for this."""
    found = [pid]
    for parent in found:
        found += children(parent)
    return found


def group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = {s.value: s.name for s in signal.Signals}.get(-code, f"signal {-code}")
    hint = ", perhaps because the machine ran out of memory" if code == -signal.SIGKILL else ""
    return f"was killed by {name}{hint}"
