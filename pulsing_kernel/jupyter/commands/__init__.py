"""The subcommands of the magics. Each declares its usage once, for parsing, help and Tab.

Every module in this package is imported on first use, which registers its commands.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Command(NamedTuple):
    usage: str
    function: Callable[..., Any]  # gets the shell, a cell magic's cell, then the words

    @property
    def parameters(self) -> list[str]:
        return self.usage.split()[2:]

    def choices(self, earlier: list[str]) -> Iterable[str]:
        """What the next word may be. A parameter in lower case lists its own choices."""
        parameter = self.parameters[len(earlier)].strip("[]")
        if parameter.isupper():
            return COMPLETERS[parameter](earlier)
        return parameter.split("|")


LINE: dict[str, Command] = {}
CELL: dict[str, Command] = {}
COMPLETERS: dict[str, Callable[[list[str]], Iterable[str]]] = {}  # by parameter


def command[F: Callable[..., Any]](usage: str) -> Callable[[F], F]:
    """Declare a subcommand, as in "%pulsing logs NAME [LINES]". Its docstring is its help."""

    def register(function: F) -> F:
        magic, name = [*usage.split(), ""][:2]
        (CELL if magic == "%%pulsing" else LINE)[name] = Command(usage, function)
        return function

    return register


def choose(word: str, choices: Iterable[str]) -> str:
    """`word`, if it is one of `choices`."""
    from IPython.core.error import UsageError

    from pulsing_kernel.protocol.errors import nearest

    if word not in (listed := list(choices)):
        raise UsageError(f"{word!r} is not a choice here.{nearest(word, listed)}")
    return word
