"""Long-running terminal programs. Each is a sandbox of its own, on a terminal that is held here."""

import fcntl
import itertools
import os
import re
import struct
import termios
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from pulsing_kernel.client.sandboxes import surroundings
from pulsing_kernel.forge import signatures
from pulsing_kernel.forge.calls import ToolCall, Transcript
from pulsing_kernel.forge.inside.shell import exit_result
from pulsing_kernel.forge.inside.workspace import Workspace
from pulsing_kernel.forge.result import ToolError, ToolResult
from pulsing_kernel.sandbox.spec import Spec, Verdict, amount
from pulsing_kernel.transport.call import Call
from pulsing_kernel.worker_protocol.process import Sandbox, lock

MOST_TERMINALS = 16
_ROWS_AND_COLUMNS = struct.pack("4H", 50, 200, 0, 0)
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|[()][0-~]|[=>78M])|\r")

Milliseconds = Annotated[int, Meta(ge=0, le=3_600_000)]
Input = Annotated[str, Meta(max_length=50_000)]


class Terminal:
    def __init__(self, number: int, spec: Spec, on_end: Callable[[], object]) -> None:
        self.number = number
        self.gone: Call[None] = Call()
        self.heard = False  # a call has reported its end
        self._limits = spec.limits
        self._unread = Transcript()
        self._printed = 0
        self._typed = b""
        self._waiting: ToolCall | None = None
        self._until = self._recent = ""
        self.gone.watch(on_end)
        self.sandbox = Sandbox(surroundings, spec, None, self._on_text, self._on_end)
        fcntl.ioctl(self.sandbox.output, termios.TIOCSWINSZ, _ROWS_AND_COLUMNS)
        late = f"ran for longer than its time limit of {spec.limits.terminal_seconds:g} s"
        surroundings.later(
            spec.limits.terminal_seconds, lambda: self.kill(late, "terminal_seconds")
        )

    def kill(self, cause: str = "was ended", limit: str | None = None) -> None:
        self.sandbox.kill(Verdict(cause, limit))

    def type(self, text: str) -> None:
        idle, self._typed = not self._typed, self._typed + text.encode()
        if idle:
            self._flush()

    def wait(self, call: ToolCall, milliseconds: int, until: str) -> None:
        """Give `call` the output since the last call, and what comes while it waits."""
        self._answer(self._waiting)
        self._waiting, self._until, self._recent, self._printed = call, until, "", 0
        unread, self._unread = self._unread, Transcript()
        if unread.size:
            self._on_text(unread.capped())
        if self.gone.finished:
            self._answer(call)
        else:
            seconds = min(milliseconds / 1000, self._limits.seconds)
            surroundings.later(seconds, lambda: self._answer(call))

    def _flush(self) -> None:
        with lock:
            try:
                if self._typed and not self.gone.finished:
                    self._typed = self._typed[os.write(self.sandbox.output.fileno(), self._typed) :]
            except BlockingIOError:
                pass
            except OSError:  # it has closed its terminal
                self._typed = b""
            if self._typed and not self.gone.finished:
                surroundings.later(0.02, self._flush)

    def _on_text(self, text: str) -> None:
        self._printed += len(text)
        if self._printed > (most := self._limits.output):
            self.kill(f"printed more than its output limit of {amount(most)}", "output")
        text = _ESCAPES.sub("", text)
        if (call := self._waiting) is None or call.finished:
            return self._unread.add(text)
        call.on_text(text)
        if self._until:
            self._recent = self._recent[-len(self._until) :] + text
            if self._until in self._recent:
                self._answer(call)
        return None

    def _on_end(self, verdict: Verdict) -> None:
        self.gone.finish()
        self._answer(self._waiting)

    def _answer(self, call: ToolCall | None) -> None:
        with lock:
            if call is None or call.finished:
                return
            about: dict[str, Any] = {"session_id": self.number, "running": not self.gone.finished}
            if (verdict := self.sandbox.verdict) is None:
                result = ToolResult(f"[Still running, as session_id {self.number}]")
            elif verdict.code is None or verdict.limit:
                result = ToolResult(f"The program {verdict.cause}.", verdict.cause != "was ended")
            else:
                result = exit_result(verdict.code, self._limits.file_size)
                result.content = result.content or "Exit code 0"
            result.structured, self.heard = about | (result.structured or {}), verdict is not None
            call.conclude(result)


class Terminals:
    def __init__(self, spec: Spec, workspace: Workspace, on_change: Callable[[], object]) -> None:
        self.open: dict[int, Terminal] = {}
        self._spec = spec
        self._workspace = workspace
        self._on_change = on_change
        self._numbers = itertools.count(1)

    def run(self, call: ToolCall, arguments: dict[str, Any]) -> None:
        tool = getattr(self, call.label)
        try:
            checked = signatures.checker(tool)(arguments)
            with lock:
                self.open = {n: t for n, t in self.open.items() if not t.heard}
                tool(**checked).wait(call, checked["yield_time_ms"], checked["until"])
        except (ToolError, OSError, ValueError) as error:
            call.fail(str(error))

    def exec_command(
        self, cmd: Input, workdir: str = ".", yield_time_ms: Milliseconds = 2000, until: Input = ""
    ) -> Terminal:
        """Start a program in a terminal, such as a server or a REPL, and give its first output.

        If it is still running after that, the result has a session_id for write_stdin.

        Args:
            cmd: The command line, for bash.
            workdir: The folder to run it in, by default the root.
            yield_time_ms: How long to wait for output, unless it ends sooner.
            until: Stop waiting once this text appears, such as a prompt.
        """
        if len(self.open) >= MOST_TERMINALS:
            raise ToolError(
                f"Sessions {sorted(self.open)} are open. End one with write_stdin first."
            )
        script = 'cd -- "$1" && exec bash -c "$2"'
        argv = ["bash", "-c", script, "bash", self._workspace.folder(workdir), cmd]
        spec, number = replace(self._spec, argv=argv, terminal=True), next(self._numbers)
        self.open[number] = Terminal(number, spec, self._on_change)
        return self.open[number]

    def write_stdin(
        self,
        session_id: int,
        chars: Input = "",
        yield_time_ms: Milliseconds = 500,
        until: Input = "",
        kill: bool = False,
    ) -> Terminal:
        """Type into a program that exec_command started, and give its output since the last call.

        Args:
            session_id: From exec_command.
            chars: What to type, with its newline. Leave it out to read only. \\u0003 is Ctrl-C.
            yield_time_ms: How long to wait for output, unless it ends sooner.
            until: Stop waiting once this text appears, such as a prompt.
            kill: End the program, and all that it started.
        """
        if (terminal := self.open.get(session_id)) is None:
            raise ToolError(
                f"There is no session {session_id}. Open sessions: {sorted(self.open)}."
            )
        terminal.type(chars)
        if kill:
            terminal.kill()
        return terminal

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"name": f"terminal-{number}", "state": "ready", "pid": terminal.sandbox.pid}
            | {"generation": 1, "pending": 0}
            for number, terminal in list(self.open.items())
            if not terminal.gone.finished
        ]
