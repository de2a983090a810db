"""Subcommands about the node and its services."""

import json
from typing import Any

from IPython.core.error import UsageError

from pulsing_kernel.client.system import request, system
from pulsing_kernel.jupyter import doctor, reports
from pulsing_kernel.jupyter.commands import CELL, COMPLETERS, LINE, choose, command
from pulsing_kernel.jupyter.tables import Sections, Table, as_json


@command("%pulsing")
def overview(shell: Any) -> Sections:
    """The node, its services, actors and memory at a glance."""
    return reports.overview(system())


@command("%pulsing services")
def services(shell: Any) -> Table:
    """The services, their health and their operations."""
    return reports.services(system())


@command("%pulsing metrics")
def metrics(shell: Any) -> Table:
    """Calls, latency, CPU and memory of each actor, and array bytes shared against copied."""
    return reports.metrics(system())


@command("%pulsing shm")
def shm(shell: Any) -> Table:
    """Shared memory, and who holds it."""
    return reports.regions(system())


@command("%pulsing audit [all]")
def audit(shell: Any, which: str | None = None) -> Table:
    """Recent changes and refusals; with `all`, reads too."""
    return reports.audit(system(), reads=bool(which and choose(which, ["all"])))


@command("%pulsing operations")
def operations(shell: Any) -> Table:
    """Long work, running and recent."""
    return reports.operations(system())


@command("%pulsing call SERVICE OPERATION [JSON]")
def call(shell: Any, service: str, operation: str, body: str = "null") -> Any:
    """Send one request to system/core."""
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'The body is not JSON ({error}). Write it as in {{"name": "x"}}'
        ) from None
    if "@" not in service:
        choose(service, COMPLETERS["SERVICE"]([]))
    return as_json(request(service, operation, parsed).result())


@command("%pulsing doctor")
def examine(shell: Any) -> Table:
    """What this machine supports."""
    return doctor.examine()


@command("%pulsing help")
def usage(shell: Any) -> Table:
    """This list."""
    everything = [table[name] for table in (LINE, CELL) for name in sorted(table)]
    return Table(
        ({"magic": c.usage, "does": c.function.__doc__} for c in everything), ("magic", "does")
    )


def _services() -> dict[str, list[str]]:
    listed = request("runtime@1", "services/list").result(1)["services"]
    return {service["id"]: service["operations"] for service in listed}


COMPLETERS["SERVICE"] = lambda earlier: _services()
COMPLETERS["OPERATION"] = lambda earlier: _services()[earlier[-1]]
