"""A node's state as tables. The magics and the command line both show these."""

from typing import Any

from pulsing_kernel.client.system import System
from pulsing_kernel.jupyter.tables import Column, Sections, Table, clock, duration, number, size

Columns = tuple[Column | str, ...]

_UPTIME = number("uptime_secs", "up", duration)
_PID = number("pid", show=str)


def _get(node: System, service: str, operation: str, **body: object) -> Any:
    return node.request(service, operation, body, timeout=10).result()


def _joined(values: Any) -> str:
    return ", ".join(map(str, values))


def overview(node: System) -> Sections:
    info = _get(node, "runtime@1", "node_info")
    columns = "state", _PID, "version", _UPTIME, Column("addr", "address")
    brief = Table(services(node), ("id", "state", "health", "detail"))
    return Sections(
        node=Table([info], columns), services=brief, actors=actors(node), memory=memory(node)
    )


def actors(node: System, ended: bool = False) -> Table:
    rows = _get(node, "actors@1", "list", ended=ended)["actors"]
    columns: Columns = (
        *("name", Column("actor_type", "type"), "state", _PID, "placement", "host", _UPTIME),
        *(number("restarts"), Column("keep", show=lambda kept: "kept" if kept else "")),
        Column("cause", "last ending"),
    )
    return Table(rows, columns, "No actors are running.")


def services(node: System) -> Table:
    rows = _get(node, "runtime@1", "services/list")["services"]
    columns: Columns = (
        "id",
        "kind",
        "state",
        "health",
        "detail",
        "exposure",
        Column("operations", show=_joined),
    )
    return Table(rows, columns)


def metrics(node: System) -> Table:
    snapshot = _get(node, "metrics@1", "snapshot")
    columns: Columns = (
        *("name", number("calls"), number("errors"), number("queue_depth", "queued")),
        *(number(f"latency_{q}_secs", q, duration) for q in ("p50", "p99")),
        number("cpu_percent", "CPU", "{:.0f}%".format),
        *(number("memory_bytes", "memory", size), number("restarts")),
    )
    arrays = (
        f"{snapshot['messages_total']:,} messages. Arrays: {size(snapshot['zero_copy_bytes'])} "
        f"passed without a copy, {size(snapshot['copied_bytes'])} copied."
    )
    if crossed := snapshot["network_bytes"]:
        arrays += f" {size(crossed)} went through Ray."
    return Table(snapshot["actors"], columns, "No actors are running.", [arrays])


def memory(node: System) -> Table:
    columns: Columns = (
        *(number("regions"), number("published_regions", "published")),
        *(number("active_leases", "leases"), number("bytes", "size", size), "backend"),
    )
    return Table([_get(node, "shm@1", "stats")], columns)


def regions(node: System) -> Table:
    rows = _get(node, "shm@1", "list")["regions"]
    living = _get(node, "actors@1", "list")["actors"]
    names = {actor["pid"]: actor["name"] for actor in living if actor["placement"] == "process"}
    owner = _get(node, "runtime@1", "node_info")["owner"]
    names[owner["pid"]] = owner["kind"]
    columns: Columns = (
        *(number("region", show=str), number("bytes", "size", size)),
        Column("arrays", show=lambda arrays: _joined(f"{a['dtype']}{a['shape']}" for a in arrays)),
        Column("names", "published as", lambda n: _joined(f"{k} (#{g})" for k, g in n.items())),
        Column("holders", "held by", lambda pids: _joined(names.get(pid, pid) for pid in pids)),
    )
    return Table(rows, columns, "Nothing is in shared memory.")


def audit(node: System, reads: bool = False) -> Table:
    rows = _get(node, "runtime@1", "audit/list", reads=reads)["entries"]
    principal = Column("principal", show=lambda who: who if len(who) < 20 else f"{who[:16]}...")
    columns: Columns = (
        Column("timestamp", "time", clock),
        principal,
        "target",
        "operation",
        "outcome",
        "trace_id",
    )
    return Table(rows, columns, "Nothing has been changed or refused.")


def operations(node: System) -> Table:
    rows = _get(node, "runtime@1", "operations/list")["operations"]
    error = Column("error", show=lambda refusal: refusal["message"])
    columns = "operation_id", Column("started", show=clock), "target", "operation", "state", error
    return Table(rows, columns, "No long work has been started.")


def access(state: dict[str, Any]) -> Table:
    """From the reply of any `access/` operation."""
    call = f"pk.connect({state['address']!r}, {state['server_key']!r})"
    note = f"Listed keys can connect with {call}" if state["address"] else "Not listening."
    table = Table(state["allowed"], ("key", "access"), "No key is allowed in yet.", [note])
    vars(table).update(address=state["address"], server_key=state["server_key"])
    return table
