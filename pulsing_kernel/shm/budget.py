"""How much memory is left for this process. Importing `pathlib` would take longer than this."""


def available_memory(proc: str = "/proc", cgroups: str = "/sys/fs/cgroup") -> int:
    """Bytes that this process can still get from the machine and from every cgroup above it."""
    free = _fields(f"{proc}/meminfo")["MemAvailable:"] * 1024
    for line in _read(f"{proc}/self/cgroup").splitlines():
        _, controller, group = line.split(":", 2)
        if controller == "memory":
            limit, usage, cache = "limit_in_bytes", "usage_in_bytes", "total_inactive_file"
        elif not controller:
            limit, usage, cache = "max", "current", "inactive_file"
        else:
            continue
        folder = f"{cgroups}/{controller}"
        for part in group.rstrip("/").split("/"):
            folder += f"/{part}"
            try:
                room = int(_read(f"{folder}/memory.{limit}"))
                room -= int(_read(f"{folder}/memory.{usage}"))
            except OSError, ValueError:  # not mounted here, or "max"
                continue
            if room < free:
                free = min(free, room + _fields(f"{folder}/memory.stat")[cache])
    return free


def _fields(path: str) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, _read(path).splitlines())}


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()
