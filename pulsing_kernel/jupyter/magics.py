"""The `%pulsing` and `%%pulsing` magics: parsing, errors and completion for every subcommand."""

import pkgutil
import re
import shlex
from importlib import import_module
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from pulsing_kernel.jupyter import commands as subcommands
from pulsing_kernel.jupyter.commands import CELL, LINE, Command
from pulsing_kernel.protocol.errors import ServiceError, nearest

_MAGIC = r"(?:[^%]*=)?\s*(%%?pulsing) (.*)"  # alone or assigned, and what follows it


def register(shell: Any) -> None:
    @no_var_expand
    def pulsing(line: str, cell: str | None = None) -> Any:
        """Inspect and control actors and services. `%pulsing help` lists the subcommands."""
        __tracebackhide__ = True
        return run(shell, line, cell)

    shell.register_magic_function(pulsing, "line_cell")
    shell.set_hook("complete_command", _complete, re_key=_MAGIC)
    if _unwrap_trace not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_unwrap_trace)


def _unwrap_trace(lines: list[str]) -> list[str]:
    """Have a traced cell run as an ordinary one, with its `await`s, its value and its errors."""
    if len(lines) < 2 or lines[0].split() != ["%%pulsing", "trace"] or lines[1].startswith("%%"):
        return lines
    return ["get_ipython().run_cell_magic('pulsing', 'trace', '#')\n", *lines[1:]]


def commands(is_cell: bool) -> dict[str, Command]:
    for module in pkgutil.iter_modules(subcommands.__path__):  # not at the kernel's start
        import_module(f"{subcommands.__name__}.{module.name}")
    return CELL if is_cell else LINE


def run(shell: Any, line: str, cell: str | None) -> Any:
    name, rest = [*line.split(maxsplit=1), "", ""][:2]
    table = commands(cell is not None)
    if (command := table.get(name)) is None:
        if name and name in commands(cell is None):
            raise UsageError(f"Write {commands(cell is None)[name].usage}")
        magic = "%pulsing" if cell is None else "%%pulsing"
        raise UsageError(
            f"{magic} has no subcommand {name!r}.{nearest(name, [n for n in table if n])}"
        )
    words = [_expanded(shell, word) for word in _words(command, rest)]
    __tracebackhide__ = True
    try:
        return command.function(shell, *([] if cell is None else [cell]), *words)
    except ServiceError as refusal:
        raise UsageError(f"{refusal.message} ({refusal.code})") from None


def _words(command: Command, text: str) -> list[str]:
    """Split like a shell, but leave final JSON or options as they were typed."""
    try:
        if command.parameters[-1:] in (["[JSON]"], ["[OPTIONS]"]):
            words = text.split(maxsplit=len(command.parameters) - 1)
        else:
            words = shlex.split(text, comments=True)
    except ValueError as error:
        raise UsageError(f"{error}. Usage: {command.usage}") from None
    required = sum(not parameter.startswith("[") for parameter in command.parameters)
    if not required <= len(words) <= len(command.parameters):
        raise UsageError(f"Usage: {command.usage}")
    return words


def _expanded(shell: Any, word: str) -> str:
    """A whole word `$name` stands for that variable. Its value stays one word, and is never run."""
    is_variable = word.startswith("$") and word[1:] in shell.user_ns
    return str(shell.user_ns[word[1:]]) if is_variable else word


def _complete(shell: Any, event: Any) -> list[str]:
    typed = event.text_until_cursor
    magic, rest = re.findall(_MAGIC, typed)[0]
    words = rest.split() + [""] * typed.endswith(" ")
    table = commands(magic.startswith("%%"))
    try:
        choices = list(table) if len(words) == 1 else table[words[0]].choices(words[1:-1])
    except LookupError, ServiceError, TimeoutError:
        return []
    # IPython replaces only what follows the last delimiter, and names may contain - / and @.
    kept = len(words[-1]) - len(event.symbol)
    return [choice[kept:] for choice in choices if choice and choice.startswith(words[-1])]
