"""Subcommands that show live views. They import the widgets late, since that is slow."""

from typing import Any

from pulsing_kernel.client.system import system
from pulsing_kernel.jupyter import reports
from pulsing_kernel.jupyter.commands import command


@command("%pulsing dash")
def dash(shell: Any) -> Any:
    """A live dashboard."""
    from pulsing_kernel.jupyter.widgets import View

    node = system()
    return View(lambda: reports.actors(node))
