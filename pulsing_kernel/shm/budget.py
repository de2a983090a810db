"""How much memory is left for this process."""

from pathlib import Path


def available_memory(proc: Path = Path("/proc"), cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Bytes that this process can still get from the machine and from every cgroup above it."""
    free = _fields(proc / "meminfo")["MemAvailable:"] * 1024
    for line in (proc / "self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller == "memory":
            limit, usage, cache = "limit_in_bytes", "usage_in_bytes", "total_inactive_file"
        elif not controller:
            limit, usage, cache = "max", "current", "inactive_file"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (cgroups / controller / part for part in (own, *own.parents)):
            try:
                room = int((folder / f"memory.{limit}").read_text())
                room -= int((folder / f"memory.{usage}").read_text())
            except (OSError, ValueError):  # not mounted here, or "max"
                continue
            if room < free:
                free = min(free, room + _fields(folder / "memory.stat")[cache])
    return free


def _fields(file: Path) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, file.read_text().splitlines())}
