"""The Forge itself."""

import atexit
import json
import os
import re
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, NamedTuple, Self

from pulsing_kernel.client import tracing
from pulsing_kernel.client.system import Ready
from pulsing_kernel.forge import approvals, providers, require_mcp, signatures
from pulsing_kernel.forge.calls import ToolCall
from pulsing_kernel.forge.crew import Crew
from pulsing_kernel.forge.events import Event, abridge, now_ms
from pulsing_kernel.forge.inside import entry
from pulsing_kernel.forge.inside.interpreter import Interpreter
from pulsing_kernel.forge.inside.workspace import Workspace
from pulsing_kernel.forge.mirror import Json, Mirror
from pulsing_kernel.forge.policy import Policy
from pulsing_kernel.forge.terminals import Terminals
from pulsing_kernel.protocol.errors import ServiceError, nearest
from pulsing_kernel.sandbox import grants, homes
from pulsing_kernel.sandbox.spec import Allow, Limits
from pulsing_kernel.transport import interrupts, reactor, threads
from pulsing_kernel.transport.call import Call
from pulsing_kernel.worker_protocol.payload import Payload
from pulsing_kernel.worker_protocol.process import lock

MOST_EVENTS = 1000
MOST_WORKERS = 64
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every provider takes
_CLOSING_SECONDS = 10

live: weakref.WeakValueDictionary[str, Forge] = weakref.WeakValueDictionary()  # oldest first


class Tool(NamedTuple):
    where: str  # "tools", "python", "terminal", "functions", or "mcp:" and a server's name
    describe: Callable[[], Json]
    run: Callable[[ToolCall, Json], object]


class Forge(Ready):
    """Sandboxed tools for an agent: files, a shell, terminals, Python, and your own functions.

    They work in `root`, by default a new scratch folder, and get only what `allow` adds. `workers`
    is how many file and Bash calls run at once. `policy` maps a tool, or `Bash(prefix)`, to
    "allow", "prompt" or "forbid". `approve(event)` answers prompts; only True lets the call run.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        allow: Allow | None = None,
        workers: int = 1,
        *,
        limits: Limits | None = None,
        policy: Mapping[str, str] | None = None,
        approve: approvals.Approver | None = None,
        sandbox: bool = True,
    ) -> None:
        if type(workers) is not int or not 1 <= workers <= MOST_WORKERS:
            raise ValueError(f"workers must be from 1 to {MOST_WORKERS}, not {workers!r}")
        self.approve = approve
        self.events: deque[Event] = deque(maxlen=MOST_EVENTS)
        self.tools: dict[str, Tool] = {}
        self._calls = 0
        self._mirror = mirror = Mirror(self._describe, self._obey)
        self.id = mirror.id
        self.policy = Policy({}, mirror.touch, self.tools.keys())
        with ExitStack() as ending:
            if root is None:
                root = tempfile.mkdtemp(prefix="pulsing-forge-")
                ending.callback(_remove_if_empty, root)
            spec = self._spec = grants.make_spec(root, allow, limits, sandbox=sandbox)
            spec.home = homes.make()
            ending.callback(homes.remove, spec.home)
            self.root, writable = str(spec.root), grants.writable(spec) if sandbox else ["/"]
            ripgrep = (found := shutil.which("rg")) and os.path.realpath(found)
            workspace = Workspace(self.root, [*writable, *spec.read], writable, ripgrep)
            self._granted = list(spec.read)
            spec.read += [ripgrep] if ripgrep else []
            self._crew = Crew(spec, workspace, workers, mirror.touch)
            self._terminals = Terminals(spec, workspace, mirror.touch)
            ending.callback(_dismiss, self._crew, self._terminals, mirror)
            self._add_built_in_tools(workspace)
            self.policy.update(policy or {})
            self._crew.pooled().ready.result()  # a machine that cannot confine it says so now
            mirror.flush()
            self._ending = ending.pop_all()
        live[self.id], grants.writers[self] = self, spec
        weakref.finalize(self, _close_later, self._ending, os.getpid()).atexit = False

    def call(self, tool: str, arguments: Json | str | None = None, /, **keywords: Any) -> ToolCall:
        """Start a tool. Its arguments are keywords, a dict or JSON text.

        The call's result is a ToolResult, with `is_error` if anything went wrong.
        """
        interrupts.guard()
        problem = None
        if arguments is not None:
            problem, given = _as_dict(arguments)
            keywords = given | keywords
        with lock:
            self._calls += 1
            event = Event(f"{self.id}/{self._calls}", self.id, tool, abridge(keywords), now_ms())
            self.events.append(event)
            self._mirror.report(event)
        call = ToolCall(event, self._mirror.report, self)
        tracing.observe(call, self.id, tool)
        decision, rule = self.policy.decide(tool, keywords)
        if (found := self.tools.get(tool)) is None:
            call.fail(f"There is no tool {tool!r:.100}.{nearest(tool[:100], list(self.tools))}")
        elif problem or self._crew.closed:
            call.fail(problem or "This Forge has been closed.")
        elif decision == "allow":
            found.run(call, keywords)
        elif decision == "forbid":
            event.rule = rule
            call.fail(f"The rule {rule!r} forbids this call. It did not run.", "denied")
        else:
            event.rule = rule
            approvals.hold(call, keywords, found.run, self.approve, self._crew, self._mirror)
        return call

    def run(self, reply: Any) -> Call[list[Json]]:
        """Run the tool calls in an OpenAI or Anthropic reply, in order.

        The result is the messages to append to the conversation, and is empty if it had no calls.
        """
        return providers.Turn(providers.wishes(reply), self.call)

    def schemas(self, provider: str = "openai") -> list[Json]:
        """The tools, for "openai", "openai-responses", "anthropic" or "mcp"."""
        return [providers.schema(tool.describe(), provider) for tool in list(self.tools.values())]

    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """A decorator that makes a typed function a tool. It runs sandboxed, with what it uses.

        Its annotations and docstring are its schema. It blocks until the worker has loaded it.
        """
        from pulsing_kernel.forge import lessons

        if function is None:
            return partial(self.tool, name=name)
        name = name or getattr(function, "__name__", "")
        self.teach([name], lessons.of_function(name, function))
        return function

    def teach(self, names: list[str], lesson: Payload) -> None:
        """Add the functions that `lessons` has packed."""
        for name in names:
            self.check_name(name, "functions")
        try:
            described = self._crew.teach(lesson)
        except ServiceError as error:
            raise TypeError(
                f"the sandbox cannot load {', '.join(names)}: {error.message}"
            ) from None
        for name, about in zip(names, described, strict=True):
            self.tools[name] = Tool("functions", about.copy, self._crew.run_function)
        self._mirror.touch()

    def mount(
        self, name: str, server: Any, *, policy: str | None = None, **options: Any
    ) -> list[str]:
        """Add an MCP server's tools as `name__tool`, and give their names.

        `server` is a command, which takes `env` and `cwd`, or a URL. It runs outside the sandbox,
        so its tools ask first unless `policy`, or a rule for them, says otherwise.
        """
        require_mcp()
        from pulsing_kernel.forge.mcp_hub import Server

        if any(tool.where == f"mcp:{name}" for tool in self.tools.values()):
            raise ValueError(f"a server is mounted as {name!r} already")
        self.check_name(name, None)
        decision, rule = self.policy.decide(pattern := f"{name}__*", {})
        if policy is not None or (decision == "allow" and rule != pattern):
            self.policy[pattern] = policy or "prompt"
        mounted = self._ending.enter_context(Server(name, server, options, self._spec.limits))
        for tool, about in mounted.tools.items():
            self.tools[tool] = Tool(f"mcp:{name}", about.copy, mounted.run)
        self._mirror.touch()
        return list(mounted.tools)

    def check_name(self, name: str, replacing: str | None) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a tool: use up to 64 letters, digits, _ and -")
        if name in self.tools and self.tools[name].where != replacing:
            raise ValueError(f"there is a tool {name!r} already: choose another name")

    def close(self) -> None:
        """End every worker, and wait. A scratch root is removed only if it is empty."""
        live.pop(self.id, None)
        self._ending.close()
        grants.writers.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._crew.closed else "sandboxed" if self._spec.abi else "UNCONFINED"
        return f"<Forge {self.id} in {self.root}: {len(self.tools)} tools, {state}>"

    def _add_built_in_tools(self, workspace: Workspace) -> None:
        crew, terminals = self._crew, self._terminals
        groups: Any = (
            ("tools", entry.pooled_tools(workspace).values(), crew.run_pooled),
            ("terminal", [terminals.exec_command, terminals.write_stdin], terminals.run),
            ("python", [Interpreter().python], crew.run_python),
        )
        for where, functions, run in groups:
            for function in functions:
                describe = cache(partial(signatures.describe, function))
                self.tools[function.__name__] = Tool(where, describe, run)

    def _describe(self) -> Json:
        spec = self._spec
        allow = {"read": self._granted, "write": spec.write, "env": list(spec.env) * bool(spec.abi)}
        return {
            "id": self.id,
            "root": self.root,
            "home": spec.home,
            "sandboxed": bool(spec.abi),
            "allow": allow | {"network": spec.network, "gpu": spec.gpu, "services": spec.services},
            "policy": dict(self.policy),
            "tools": list(self.tools),
            "workers": self._crew.describe() + self._terminals.describe(),
            "calls": self._calls,
            "errors": self._mirror.errors,
        }

    def _obey(self, operation: str, body: Json) -> Json:
        """The operations of forge.runtime@1 that need more than its mirror."""
        if operation == "schemas":
            return {"tools": self.schemas("mcp")}
        if operation == "policy/set":
            self.policy[body["rule"]] = body["decision"]
            return {"policy": dict(self.policy)}
        terminals = {f"terminal-{n}": terminal for n, terminal in self._terminals.open.items()}
        if operation == "workers/start":
            self._crew.named(body["worker"]).start().result()
        elif terminal := terminals.get(body["worker"]):
            terminal.kill("was stopped")
            terminal.gone.result()
        else:
            self._crew.named(body["worker"]).stop().result()
        return {"workers": self._describe()["workers"]}


def _as_dict(arguments: Any) -> tuple[str | None, Json]:
    """What is wrong with them, if anything, and the arguments."""
    try:
        if isinstance(arguments, str):
            arguments = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        return f"The arguments are not valid JSON: {error}.", {}
    if isinstance(arguments, Mapping) and all(isinstance(name, str) for name in arguments):
        return None, dict(arguments)
    return "The arguments must be a JSON object.", {}


def _dismiss(crew: Crew, terminals: Terminals, mirror: Mirror) -> None:
    with lock:
        crew.closed = True
        ends = [hand.close() for hand in crew.workers.values()]
        for terminal in terminals.open.values():
            terminal.kill()
            ends.append(terminal.gone)
        mirror.end()
    for end in ends:
        end.result(_CLOSING_SECONDS)


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def _close_later(ending: ExitStack, pid: int) -> None:
    """A finalizer runs at any moment, and so must not wait."""
    if os.getpid() == pid:
        reactor.current().soon(lambda: threads.workers.submit(ending.close))


@atexit.register
def _close_all() -> None:
    for forge in list(live.values()):
        forge.close()


os.register_at_fork(after_in_child=live.clear)
