"""What a tree of processes uses, read from /proc."""

import os
import re
from contextlib import suppress

from pulsing_kernel.sandbox.spec import Limits, Verdict, amount

_THREADS_EACH = 16  # for each process that the limit allows
_FIELDS = re.compile(rb"^(RssAnon|RssShmem|VmSwap|Threads|Pss_Anon|SwapPss):\s+(\d+)", re.M)
_SHARED = re.compile(rb"^(\w+)-(\w+) ...s \w+ \S+ (\d+) .*\(deleted\)$", re.M)


def measure(pids: list[int], limits: Limits) -> tuple[int, Verdict | None]:
    """The memory in use, and the limit that the processes are over, if any."""
    statuses = {pid: _fields(pid, "status") for pid in pids[: limits.processes]}
    threads = sum(status.get(b"Threads", 0) for status in statuses.values())
    if len(pids) > limits.processes or threads > _THREADS_EACH * limits.processes:
        kind = "processes" if len(pids) > limits.processes else "threads"
        return 0, Verdict(
            f"started too many {kind}, over its limit of {limits.processes} processes", "processes"
        )
    shared = _shared_memory(statuses)
    used = shared + 1024 * sum(
        s.get(b"RssAnon", 0) + s.get(b"VmSwap", 0) for s in statuses.values()
    )
    if used > limits.memory and len(pids) > 1:  # forks share pages; this count is exact, but slow
        rollups = [_fields(pid, "smaps_rollup") for pid in pids]
        used = shared + 1024 * sum(r.get(b"Pss_Anon", 0) + r.get(b"SwapPss", 0) for r in rollups)
    if used > limits.memory:
        cause = f"used {amount(used)}, over its memory limit of {amount(limits.memory)}"
        return used, Verdict(cause, "memory")
    return used, None


def _shared_memory(statuses: dict[int, dict[bytes, int]]) -> int:
    """Of their own making. What they were lent is mapped privately, and is not writable."""
    sizes: dict[int, int] = {}  # by inode
    for pid, status in statuses.items():
        if (resident := status.get(b"RssShmem", 0) * 1024) > 1 << 20:
            for start, end, inode in _SHARED.findall(_read(pid, "maps")):
                size = min(int(end, 16) - int(start, 16), resident)
                sizes[int(inode)] = max(size, sizes.get(int(inode), 0))
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if os.readlink(descriptor).startswith("/memfd:"):
                        file = descriptor.stat()
                        sizes[file.st_ino] = file.st_blocks * 512 if file.st_mode & 0o200 else 0
    return sum(sizes.values())


def _fields(pid: int, name: str) -> dict[bytes, int]:
    return {field: int(value) for field, value in _FIELDS.findall(_read(pid, name))}


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:  # it ended meanwhile
        return b""
