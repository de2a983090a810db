"""Subcommands about Forge."""

import sys
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError

from pulsing_kernel.jupyter.commands import COMPLETERS, choose, command
from pulsing_kernel.jupyter.commands.actors import remember
from pulsing_kernel.jupyter.tables import Column, Table

if TYPE_CHECKING:
    from pulsing_kernel.forge.forge import Forge


@command("%pulsing tools [FORGE]")
def tools(shell: Any, name: str | None = None) -> Table:
    """The tools of the latest Forge, or of the one in a variable, with their policy."""
    if (forge := _chosen(shell, name)) is None:
        return Table([], (), "There is no Forge yet: forge = pk.Forge()")
    rows = []
    for tool, found in forge.tools.items():
        about = found.describe()
        events = [event for event in list(forge.events) if event.tool == tool]
        rows.append(
            {
                "name": tool,
                "arguments": list(about["inputSchema"].get("properties", ())),
                "worker": found.where,
                "policy": forge.policy.decide(tool, {})[0],
                "recent_calls": len(events) or None,
                "errors": sum(event.state in ("error", "denied") for event in events) or None,
                "description": about["description"].partition("\n")[0].partition(". ")[0],
            }
        )
    columns: Any = "name", Column("arguments", show=", ".join), *list(rows[0])[2:]
    prefixes = [f"{rule}: {decision}" for rule, decision in forge.policy.items() if "(" in rule]
    return Table(rows, columns, notes=[repr(forge).strip("<>"), *prefixes])


@command("%%pulsing tool [FORGE]")
def tool(shell: Any, cell: str, name: str | None = None) -> None:
    """Add the cell's public functions as tools. The cell runs in the sandbox, not in the kernel."""
    from pulsing_kernel.forge import lessons
    from pulsing_kernel.forge.forge import Forge

    __tracebackhide__ = True
    visible = {n: v for n, v in shell.user_ns.items() if n not in shell.user_ns_hidden}
    try:
        names, lesson = lessons.of_cell(*remember(shell, cell), visible)
        if not names:
            raise UsageError("%%pulsing tool needs a function in its cell")
        if (forge := _chosen(shell, name)) is None:
            if "forge" in visible:
                raise UsageError("There is no open Forge. Make one first, with pk.Forge()")
            forge = shell.user_ns["forge"] = Forge()
            print(f"Made forge = {forge!r}")
        forge.teach(names, lesson)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    print(f"Added {', '.join(names)} to {forge.id}.")


def _live() -> list[Forge]:
    return list(getattr(sys.modules.get("pulsing_kernel.forge.forge"), "live", {}).values())


def _variables(shell: Any) -> dict[str, Forge]:
    forges = _live()
    return {
        name: value
        for name, value in shell.user_ns.items()
        if not name.startswith("_") and any(value is forge for forge in forges)
    }


def _chosen(shell: Any, name: str | None) -> Forge | None:
    variables = _variables(shell)
    if name is not None:
        return variables[choose(name, variables)]
    named = [forge for forge in _live() if forge in variables.values()]
    return next(reversed(named or _live()), None)


COMPLETERS["FORGE"] = lambda earlier: _variables(sys.modules["IPython"].get_ipython())
