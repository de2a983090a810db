"""The Linux calls that the node makes about processes."""

import ctypes
import os

_PR_SET_CHILD_SUBREAPER = 36


def become_subreaper() -> None:
    """Inherit orphaned descendants, so that they can be waited for and ended."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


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
