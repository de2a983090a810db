"""Subcommands about the generations of extension services."""

import ast
import html
from typing import Any

from IPython.core.error import UsageError

from pulsing_kernel import extensions
from pulsing_kernel.client.system import request
from pulsing_kernel.jupyter.commands import COMPLETERS, command
from pulsing_kernel.jupyter.tables import Column, Table, Text, clock, number
from pulsing_kernel.protocol.errors import Rejected

_TINTS = {"+": "rgba(46,160,67,.2)", "-": "rgba(248,81,73,.2)"}


class Diff(Text):
    def _repr_html_(self) -> str:
        lines = (
            f'<div style="background:{_TINTS.get(line[:1], "none")}">{html.escape(line)}</div>'
            for line in self.splitlines()
        )
        return f'<pre class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</pre>'


@command("%%pulsing service ID [OPTIONS]")
def service(shell: Any, cell: str, service_id: str, options: str = "") -> None:
    """Deploy the cell as the next generation. OPTIONS are deploy's, as in checks=[a], timeout=5"""
    try:
        extensions.deploy(service_id, cell, **_keywords(shell, options))
    except (Rejected, TypeError, ValueError, OSError) as error:
        raise UsageError(str(error)) from None


@command("%pulsing history SERVICE")
def history(shell: Any, service_id: str) -> Table:
    """A service's generations, latest first, rejected ones too."""
    rows = (
        {**vars(generation), "detail": generation.summary}
        for generation in reversed(extensions.history(service_id))
    )
    columns = number("number"), number("parent"), "state", number("score", show="{:.6g}".format)
    return Table(rows, (*columns, Column("created", show=clock), "detail"))


@command("%pulsing diff SERVICE [OLD] [NEW]")
def diff(shell: Any, service_id: str, old: str | None = None, new: str | None = None) -> Text:
    """What changed between two generations; by default, the serving one and its parent."""
    changes = extensions.diff(service_id, _number(old), _number(new))
    return Diff(changes) if changes else Text("The sources are the same.")


@command("%pulsing rollback SERVICE [NUMBER]")
def rollback(shell: Any, service_id: str, to: str | None = None) -> Any:
    """Serve the generation before this one, or generation NUMBER."""
    return extensions.rollback(service_id, _number(to))


@command("%pulsing promote SERVICE")
def promote(shell: Any, service_id: str) -> Any:
    """Give the canary all requests."""
    return extensions.promote(service_id)


@command("%pulsing restore ID [NUMBER]")
def restore(shell: Any, service_id: str, which: str | None = None) -> None:
    """Serve an archived generation again, with no grant."""
    extensions.restore(service_id, _number(which))


def _number(word: str | None) -> int | None:
    if word is not None and not (word.isdecimal() and len(word) < 16 and int(word)):
        raise UsageError(f"{word!r} is not the number of a generation: see %pulsing history")
    return None if word is None else int(word)


def _keywords(shell: Any, options: str) -> dict[str, Any]:
    """The options are the user's own Python, unlike the cell."""
    try:
        call = ast.parse(f"dict({options}\n)", mode="eval")
    except SyntaxError:
        call = None
    if call is None or not isinstance(call.body, ast.Call) or call.body.args:
        raise UsageError("Write the options as keyword arguments, as in checks=[a], timeout=5")
    try:
        given: dict[str, Any] = eval(compile(call, "<options>", "eval"), shell.user_ns)
    except NameError as error:
        raise UsageError(f"In the options, {error}") from None
    return given


def _archived(earlier: list[str]) -> list[str]:
    return [service["id"] for service in request("extensions@1", "list").result(1)["services"]]


COMPLETERS["ID"] = _archived
