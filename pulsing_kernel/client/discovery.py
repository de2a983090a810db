"""Finding this user's nodes on this machine."""

import re
from typing import Any

from pulsing_kernel.client.remote_system import RemoteSystem, connect
from pulsing_kernel.protocol.addresses import control_address
from pulsing_kernel.protocol.errors import ServiceError


def addresses(key: str = "") -> list[str]:
    """The local endpoint of each node whose key starts so, from the table of Unix sockets."""
    pattern = control_address(rf"{key}[\w-]*", r"\d+").removeprefix("ipc://")
    with open("/proc/net/unix", errors="replace") as table:
        return sorted({f"ipc://{name}" for name in re.findall(f"{pattern}$", table.read(), re.M)})


def nodes(timeout: float = 2.0) -> list[tuple[RemoteSystem, dict[str, Any]]]:
    """A connection to each node that answers, with its `node_info`. Oldest first."""
    found = []
    for address in addresses():
        try:
            node = connect(address, timeout=timeout)
            found.append((node, node.request("runtime@1", "node_info", timeout=timeout).result()))
        except ServiceError:  # it is ending, or frozen
            continue
    return sorted(found, key=lambda entry: -entry[1]["uptime_secs"])
