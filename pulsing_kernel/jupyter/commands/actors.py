"""Subcommands that act on an actor. NAME is its name, or a variable that holds its handle."""

import ast
import gc
import keyword
import re
from types import FrameType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionResult

from pulsing_kernel.client import actors as control
from pulsing_kernel.client.actor_class import ActorClass, remote
from pulsing_kernel.client.connection import ActorCall
from pulsing_kernel.client.handle import Handle, route_of
from pulsing_kernel.client.pool import Pool
from pulsing_kernel.client.route import Route
from pulsing_kernel.client.system import request, system
from pulsing_kernel.jupyter import reports
from pulsing_kernel.jupyter.commands import COMPLETERS, choose, command
from pulsing_kernel.jupyter.tables import Table, Text
from pulsing_kernel.protocol.errors import ActorDied, Code, ServiceError
from pulsing_kernel.protocol.frames import INSPECT
from pulsing_kernel.transport.functions import globals_read

_SHOWN_CHARACTERS = 1_000_000


def find(shell: Any, name: str) -> Handle | Pool:
    try:
        return Handle(control.routes_of(name)[0])
    except TypeError:
        raise UsageError(f"{name} is the control plane, not an actor of yours") from None
    except ServiceError:
        if isinstance(held := shell.user_ns.get(name), Handle | Pool):
            return held
        raise


def _one(shell: Any, name: str) -> Route:
    if isinstance(found := find(shell, name), Pool):
        raise UsageError(
            f"{name} is a pool: name one of its actors, such as {route_of(found[0]).name}"
        )
    return route_of(found)


def _inspect(route: Route, operation: str, *args: object) -> Any:
    __tracebackhide__ = True
    return route.connection.submit(ActorCall(), INSPECT, operation, args, {}).result()


@command("%pulsing actors [all]")
def actors(shell: Any, which: str | None = None) -> Table:
    """The running actors; with `all`, those that ended too, and why."""
    table = reports.actors(system(), ended=bool(which and choose(which, ["all"])))
    for name, number in _held_only_by_history(shell):
        table.notes.append(
            f"{name} is held only by the output history, as Out[{number}]. "
            f"To end it: %pulsing stop {name}"
        )
    return table


def _held_only_by_history(shell: Any) -> list[tuple[str, int]]:
    history, variables = shell.user_ns.get("Out", {}), shell.user_ns
    numbers = [
        n
        for n in history
        if isinstance(history[n], Handle) and route_of(history[n]).ends_with_handle
    ]
    own = history, shell.user_ns_hidden, shell.displayhook, vars(shell.displayhook)

    def is_history(holder: object, number: int) -> bool:
        if holder is variables:
            names = [name for name, value in shell.user_ns.items() if value is history[number]]
            return all(re.fullmatch(r"_+|_\d+", name) for name in names)
        is_result = isinstance(holder, ExecutionResult) or holder is vars(
            shell.last_execution_result
        )
        return is_result or isinstance(holder, FrameType) or any(holder is known for known in own)

    return [
        (route_of(history[n]).name, n)
        for n in numbers
        if all(is_history(holder, n) for holder in gc.get_referrers(history[n]))
    ]


@command("%pulsing logs NAME [LINES]")
def logs(shell: Any, name: str, lines: str | None = None) -> Text:
    """What an actor has printed, even if it has ended."""
    if lines is not None and not lines.isdecimal():
        raise UsageError(f"LINES is a number, not {lines!r}")
    count = {"lines": lines and int(lines)}
    try:
        reply = request("actors@1", "logs", {"name": name, **count}).result()
    except ServiceError:
        reply = request("actors@1", "logs", {"name": _one(shell, name).id, **count}).result()
    return _Log(reply["text"])


class _Log(Text):
    def __repr__(self) -> str:
        if len(self) <= _SHOWN_CHARACTERS:
            return super().__repr__() or "It has printed nothing."
        end = self[-_SHOWN_CHARACTERS:].partition("\n")[2]
        return f"(The end of the log. For all of it: text = %pulsing logs NAME)\n{end}"


@command("%pulsing stack NAME")
def stack(shell: Any, name: str) -> Text:
    """Where an actor is now, even while it is busy."""
    return Text(request("actors@1", "stack", {"name": _one(shell, name).id}).result()["text"])


@command("%pulsing debug NAME")
def debug(shell: Any, name: str) -> None:
    """Run pdb on an actor's last exception. The actor goes on serving."""
    route = _one(shell, name)
    try:
        output, over = _inspect(route, "start_debugging"), False
    except (LookupError, ActorDied) as error:
        raise UsageError(str(error)) from None
    while not over:
        print(output, end="")
        output, over = _inspect(route, "debug", input(f"({route.name}) pdb> "))


@command("%pulsing stop NAME")
def stop(shell: Any, name: str) -> None:
    """Stop an actor."""
    control.stop(find(shell, name))
    print(f"Stopped {name}.")


@command("%pulsing restart NAME")
def restart(shell: Any, name: str) -> None:
    """Run an actor's __init__ afresh. Handles stay valid."""
    control.restart(find(shell, name))
    print(f"Restarted {name}.")


@command("%pulsing upgrade NAME")
def upgrade(shell: Any, name: str) -> None:
    """Give an actor the latest definition of its class, and keep its state."""
    __tracebackhide__ = True
    control.upgrade(find(shell, name))
    print(f"Upgraded {name}.")


@command("%%pulsing actor NAME")
def actor(shell: Any, cell: str, name: str) -> None:
    """Spawn the cell's last class as NAME. Running the cell again upgrades it in place."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot be the name of a variable")
    __tracebackhide__ = True
    filename, source = remember(shell, cell)
    tree = ast.parse(source, filename)
    classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
    if not classes:
        raise UsageError("%%pulsing actor needs a class in its cell")
    exec(compile(tree, filename, "exec"), shell.user_global_ns, shell.user_ns)
    cls: ActorClass = remote(shell.user_ns[classes[-1]])
    try:
        running = control.resolve(name)
    except ServiceError as error:
        if error.code != Code.NOT_FOUND:
            raise
        running = None
    if running is not None and route_of(running).cls is not None:
        control.upgrade(running, cls)
        print(
            f"Upgraded {name}, which keeps its state. %pulsing restart {name} runs __init__ again."
        )
    else:  # one that an earlier kernel kept is adopted only if it is not stale
        running = cls.spawn(name=name)
        route_of(running).ready().result()
        print(f"{name} is running.")
    shell.user_ns[name] = running


@command("%%pulsing in NAME")
def inside(shell: Any, cell: str, name: str) -> None:
    """Run the cell inside an actor, with `self`. The notebook variables that it names go along."""
    __tracebackhide__ = True
    route = _one(shell, name)
    filename, source = remember(shell, cell)
    code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    names = set(globals_read(code)) - {"self"}
    visible = shell.user_ns.keys() - shell.user_ns_hidden.keys()
    _inspect(route, "run_cell", filename, source, {n: shell.user_ns[n] for n in names & visible})


def remember(shell: Any, cell: str) -> tuple[str, str]:
    """Register a cell's source, so that tracebacks can show it."""
    source = shell.transform_cell(cell)
    return shell.compile.cache(source, shell.execution_count - 1, raw_code=cell), source


COMPLETERS["NAME"] = lambda earlier: [
    actor["name"] for actor in request("actors@1", "list").result(1)["actors"]
]
