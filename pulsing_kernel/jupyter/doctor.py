"""What this machine supports."""

import os
import platform
import resource
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import metadata

from pulsing_kernel.client.system import System
from pulsing_kernel.jupyter.tables import Table, duration, size
from pulsing_kernel.shm.budget import available_memory
from pulsing_kernel.shm.region import SHARED, Region

Finding = tuple[str, str]  # "ok", "warning" or "missing", and the detail


def _system() -> Finding:
    cores = len(os.sched_getaffinity(0))
    return "ok", f"Linux {platform.release()}, Python {platform.python_version()}, {cores} cores"


def _shared_memory() -> Finding:
    Region.create(SHARED, 4096)
    return "ok", f"memfd, {size(available_memory())} free"


def _open_files() -> Finding:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return (
        "ok" if limit >= 1024 else "warning",
        f"{limit:,}: room for about {limit * 3 // 5:,} actors",
    )


def _process_tree() -> Finding:
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return "ok", "memory caps and clean-up cover the processes that actors start"
    return "warning", "/proc does not list children: only an actor's process group ends with it"


def _curve() -> Finding:
    import zmq

    if zmq.has("curve"):
        return "ok", f"ZeroMQ {zmq.zmq_version()} with CURVE"
    return "missing", "this ZeroMQ lacks CURVE: install pyzmq from a wheel"


def _kernel() -> Finding:
    from jupyter_client.kernelspec import KernelSpecManager

    if folder := KernelSpecManager().find_kernel_specs().get("pulsing"):
        return "ok", f"ipykernel {metadata.version('ipykernel')}, kernelspec in {folder}"
    return "missing", f"no kernelspec: run {sys.executable} -m pulsing_kernel.cli install"


def _node() -> Finding:
    health = System().request("runtime@1", "health", timeout=10).result()
    start = time.perf_counter()
    System().request("runtime@1", "ping", timeout=10).result()
    took = duration(time.perf_counter() - start)
    return "ok" if health[
        "status"
    ] == "healthy" else "warning", f"{health['state']}, answers in {took}"


def _sandbox() -> Finding:
    """Start a real one, and have it try what it must not do to a file outside its root."""
    from pulsing_kernel.forge.forge import Forge
    from pulsing_kernel.sandbox import landlock

    with Forge() as forge, tempfile.NamedTemporaryFile() as outside:
        path = shlex.quote(outside.name)
        command = f"! cat {path} && ! chmod 700 {path} && ! kill -0 {os.getpid()} && touch $HOME/a"
        if (result := forge.call("Bash", command=command).result(30)).is_error:
            return "missing", f"a trial did not go as it should: {result.content}"
    signals = "Landlock" if landlock.abi() >= landlock.WITH_SIGNALS else "seccomp"
    return "ok", (
        f"files by Landlock ABI {landlock.abi()}; sockets, modes and times by seccomp; signals by "
        f"{signals}; memory and processes by a warden that samples them"
    )


def _search() -> Finding:
    if ripgrep := shutil.which("rg"):
        return "ok", f"Forge's Grep runs {ripgrep}"
    return "warning", "install ripgrep: Forge's Grep runs grep, which is slower and skips less"


CHECKS: dict[str, Callable[[], Finding]] = {
    "system": _system,
    "shared memory": _shared_memory,
    "open files": _open_files,
    "process trees": _process_tree,
    "remote access": _curve,
    "kernel": _kernel,
    "node": _node,
    "sandbox": _sandbox,
    "search": _search,
}


def examine() -> Table:
    rows = []
    for name, check in CHECKS.items():
        try:
            status, detail = check()
        except Exception as error:
            status, detail = "missing", str(error)
        rows.append({"check": name, "status": status, "detail": detail})
    return Table(rows, ("check", "status", "detail"))
