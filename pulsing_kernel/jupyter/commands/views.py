"""Subcommands that show live views. They import the widgets late, since that is slow."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from pulsing_kernel.client.handle import route_of
from pulsing_kernel.client.pool import Pool
from pulsing_kernel.client.system import System, system
from pulsing_kernel.jupyter import reports
from pulsing_kernel.jupyter.commands import COMPLETERS, choose, command
from pulsing_kernel.jupyter.commands.actors import find
from pulsing_kernel.jupyter.tables import Table, duration, number
from pulsing_kernel.jupyter.trace import Recording, as_table


def _tool_calls(node: System) -> Table:
    rows = _ask_optional(node, "forge.runtime@1", "events").get("events", [])
    columns = "tool", "summary", "state", number("seconds", "took", duration)
    return Table(rows, columns, "No tool has been called.")


def _deployed(node: System) -> Table:
    rows = _ask_optional(node, "extensions@1", "list").get("services", [])
    return Table(
        rows, ("id", number("active"), number("generations")), "Nothing has been deployed."
    )


def _ask_optional(node: System, service: str, operation: str) -> Any:
    ready = any(row["id"] == service and row["state"] == "Ready" for row in reports.services(node))
    return node.request(service, operation, timeout=10).result() if ready else {}


# Each view of the dashboard, with the table that stands in for it.
VIEWS: dict[str, Callable[[System], Any]] = {
    "node": reports.overview,
    "actors": reports.actors,
    "services": reports.services,
    "memory": reports.regions,
    "forge": _tool_calls,
    "generations": _deployed,
    "audit": reports.audit,
}
COMPLETERS["VIEW"] = lambda earlier: VIEWS


@command("%pulsing dash [VIEW]")
def dash(shell: Any, view: str = "actors") -> Any:
    """A live dashboard."""
    view = "memory" if view == "shm" else choose(view, VIEWS)
    from pulsing_kernel.jupyter.widgets import View

    return View(system(), lambda: VIEWS[view](system()), view=view)


@command("%pulsing watch NAME")
def watch(shell: Any, name: str) -> Any:
    """One actor or pool, live: its figures, logs and stack."""
    found = find(shell, name)
    from pulsing_kernel.jupyter.widgets import View

    names = [route_of(actor).name for actor in (found if isinstance(found, Pool) else [found])]
    still = partial(_figures, names)
    if isinstance(found, Pool):
        return View(system(), still, view="pool", members=names)
    return View(system(), still, view="actor", subject=names[0])


def _figures(names: list[str]) -> Any:
    table = reports.metrics(system())
    table[:], table.notes = [row for row in table if row["name"] in names], []
    return table


@command("%%pulsing trace")
def trace(shell: Any, cell: str) -> None:
    """Run the cell, and draw its messages as a sequence diagram."""
    from IPython.display import display

    from pulsing_kernel.jupyter.widgets import View

    node, recording, thread = system(), Recording(), threading.current_thread()

    def draw(result: object) -> None:
        if threading.current_thread() is not thread:  # a cell of another shell has ended
            return
        shell.events.unregister("post_run_cell", draw)
        recorded = recording.finish()
        display(View(node, partial(as_table, recorded), view="trace", trace=recorded))  # type: ignore[no-untyped-call]

    shell.events.register("post_run_cell", draw)
    __tracebackhide__ = True
    shell.ex(shell.transform_cell(cell))  # nothing, if magics.py has unwrapped the cell
