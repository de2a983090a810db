"""Looking inside an actor: its stack, a cell run in it, and a debugger on its last failure."""

import builtins
import io
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from pulsing_kernel.runtime.actor import Actor
from pulsing_kernel.transport import failures
from pulsing_kernel.transport.sources import remember_source

if TYPE_CHECKING:
    import pdb


def stack_of(actor: Actor) -> str:
    """Where each running call is now."""
    import traceback

    def frames_of(thread: int) -> list[Any]:
        innermost = sys._current_frames().get(thread)
        return list(traceback.walk_stack(innermost))[::-1] if innermost else []

    sections = []
    for job in list(actor.running):
        if job.task is not None:
            frames, step = [], job.task.get_coro()
            while frame := getattr(step, "cr_frame", None):
                frames.append((frame, frame.f_lineno))
                step = step.cr_await  # type: ignore[union-attr]
        elif not (frames := frames_of(job.thread or 0)):
            continue
        own = [i for i, (f, _) in enumerate(frames) if f.f_code.co_name in ("enter", "_run_async")]
        lines = traceback.StackSummary.extract(iter(frames[own[0] + 1 if own else 0 :])).format()
        sections.append(f"{actor.name}.{job.name} is running:\n{''.join(lines)}")
    return "\n".join(sections) or f"{actor.name} is idle.\n"


class Inspector:
    """Its methods are the operations of INSPECT frames."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._variables: dict[str, Any] = {"__name__": "__main__"}
        self._assigned: set[str] = set()
        self._debugger: pdb.Pdb | None = None

    def run_cell(self, filename: str, source: str, notebook: dict[str, Any]) -> Any:
        """Run a cell with `self` defined, and display its last expression.

        Its variables last from cell to cell, and hide those of the `notebook`.
        """
        import ast
        import inspect

        remember_source(filename, source.splitlines(keepends=True))
        tree = ast.parse(source, filename)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr) and not source.rstrip().endswith(";"):
            tree.body[-1] = ast.copy_location(
                ast.Assign([ast.Name("_", ast.Store())], last.value), last
            )
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code = compile(ast.fix_missing_locations(tree), filename, "exec", flags)
        variables = self._variables
        variables.update({k: v for k, v in notebook.items() if k not in self._assigned})
        variables.update(self=self._actor.instance, _=None)
        before = dict(variables)

        def show() -> None:
            self._assigned.update(k for k, v in variables.items() if before.get(k, before) is not v)
            if variables["_"] is not None:
                getattr(builtins, "display", sys.displayhook)(variables["_"])

        async def finish(pending: Any) -> None:
            await pending
            show()

        pending = eval(code, variables)
        return finish(pending) if code.co_flags & inspect.CO_COROUTINE else show()

    def health(self) -> Any:
        """A mounted service's handshake: what the actor's own `health` says, if it has one."""
        return getattr(self._actor.instance, "health", lambda: True)()

    def start_debugging(self) -> str:
        """Open a debugger on the last exception, and return its greeting."""
        import pdb

        error = self._actor.last_error
        if error is None or error.__traceback__ is None:
            raise LookupError(f"No call of {self._actor.name} has raised an exception.")
        self._debugger = debugger = pdb.Pdb(nosigint=True, readrc=False)
        debugger.use_rawinput = False
        debugger.reset()
        debugger.setup(None, error.__traceback__)
        debugger.stdout = output = io.StringIO()
        debugger.print_stack_entry(debugger.stack[debugger.curindex])
        return f"{failures.summary(error)}\n{output.getvalue()}"

    def debug(self, command: str) -> tuple[str, bool]:
        """Run one debugger command. Returns its output, and whether the session is over."""
        debugger = self._debugger
        word = command.partition(" ")[0]
        # These would resume a program that has ended, or read this process's standard input.
        leaving = "q quit exit c cont continue n next s step r return unt until run restart"
        if debugger is None or word in (*leaving.split(), "interact", "debug", "commands"):
            self._debugger = None
            return "", True
        debugger.stdout = output = io.StringIO()
        with redirect_stdout(output):
            debugger.onecmd(command)
        return output.getvalue(), False
