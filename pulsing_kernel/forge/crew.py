"""A Forge's workers: a pool for files and Bash, an interpreter, one for the user's functions."""

import hashlib
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from pulsing_kernel.client.sandboxes import surroundings
from pulsing_kernel.forge.calls import ToolCall
from pulsing_kernel.forge.inside import entry
from pulsing_kernel.forge.inside.shell import DEFAULT_TIMEOUT_MS
from pulsing_kernel.forge.inside.workspace import Workspace
from pulsing_kernel.protocol import __version__
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.sandbox.spec import Spec, Verdict
from pulsing_kernel.worker_protocol.host import Job, Worker
from pulsing_kernel.worker_protocol.messages import Hello, Ready
from pulsing_kernel.worker_protocol.payload import Payload
from pulsing_kernel.worker_protocol.process import lock

MOST_RESTARTS = 5  # in a row, with no answer between them


class Hand(Worker):
    """A worker that says when it changes, and that is taught its functions again at each start."""

    start_seconds = 30.0  # its start runs none of the agent's code

    def __init__(self, spec: Spec, hello: Hello, on_change: Callable[[], object]) -> None:
        self.lessons: list[tuple[set[str], Payload]] = []  # the names that each still defines
        self._on_change = on_change
        super().__init__(surroundings, spec, hello, max_restarts=MOST_RESTARTS)

    def on_ready(self, ready: Ready) -> None:
        for _, lesson in reversed(self.lessons):
            job = Job("define")
            job.preparatory = True
            self.submit(job, "define", lesson)
        super().on_ready(ready)
        self._on_change()

    def on_end(self, verdict: Verdict) -> None:
        super().on_end(verdict)
        self._on_change()


class Crew:
    def __init__(
        self, spec: Spec, workspace: Workspace, size: int, on_change: Callable[[], object]
    ) -> None:
        self.workers: dict[str, Hand] = {}
        self.closed = False
        self._spec = spec
        self._workspace = workspace
        self._on_change = on_change
        operations = list(entry.pooled_tools(workspace))
        self._pool = [self._hire(f"tools-{n + 1}", "pool", operations) for n in range(size)]

    def pooled(self) -> Hand:
        """The least busy one that has not failed for good."""
        return min(self._pool, key=lambda hand: (hand.state == "failed", hand.pending))

    def run_pooled(self, call: ToolCall, arguments: dict[str, Any]) -> None:
        if call.label == "Bash":
            wanted = arguments.get("timeout_ms") or DEFAULT_TIMEOUT_MS
            if type(wanted) is int and wanted > 0:  # the worker refuses anything else
                call.timeout = min(wanted, self._spec.limits.seconds * 1000) / 1000
            call.aftermath = " All that it started has ended too."
        self.pooled().submit(call, call.label, arguments)

    def run_python(self, call: ToolCall, arguments: dict[str, Any]) -> None:
        with lock:
            hand = self.named("python")
            call.aftermath = " The interpreter's variables are lost; the next call gets a new one."
            call.last = arguments.get("action") == "reset"
            if call.last and hand.state == "failed":
                hand.start()
            if (died := hand.unnoticed) is not None:
                hand.unnoticed = None
                call.on_text(f"[The last interpreter {died.cause}. This is a new one.]\n")
        hand.submit(call, "python", arguments)

    def run_function(self, call: ToolCall, arguments: dict[str, Any]) -> None:
        self.workers["functions"].submit(call, f":{call.label}", arguments)

    def teach(self, lesson: Payload) -> list[dict[str, Any]]:
        """Define functions in their worker, and give their descriptions. Raises ServiceError."""
        if (hand := self.named("functions")).state == "failed":
            hand.start()
        described: list[dict[str, Any]] = hand.call("define", lesson).result().value
        names = {tool["name"] for tool in described}
        with lock:
            older = [(still - names, payload) for still, payload in hand.lessons]
            hand.lessons = [*(entry for entry in older if entry[0]), (names, lesson)]
        return described

    def named(self, name: str) -> Hand:
        """The interpreter and the functions' worker start when they are first wanted."""
        with lock:
            if name in self.workers:
                return self.workers[name]
            if name not in ("python", "functions") or self.closed:
                guess = nearest(name, [*self.workers, "python", "functions"])
                raise ServiceError(Code.NOT_FOUND, f"there is no worker {name!r}.{guess}")
            return self._hire(name, name, ["python" if name == "python" else "define"])

    def describe(self) -> list[dict[str, Any]]:
        fields = "state", "pid", "generation", "pending"
        return [
            {"name": name, **{field: getattr(hand, field) for field in fields}}
            for name, hand in list(self.workers.items())
        ]

    def _hire(self, name: str, kind: str, operations: list[str]) -> Hand:
        spec = replace(self._spec, entry=f"{entry.__name__}:{kind}")
        if kind == "functions":  # what they leave in a home folder is not for Bash to find
            spec.home = None
        hello = Hello(
            service="forge.runtime@1",
            schema_hash=hashlib.sha256(" ".join(operations).encode()).hexdigest(),
            implementation=f"pulsing-kernel {__version__} {kind}",
            capabilities=[flag for flag in ("network", "gpu") if getattr(spec, flag)]
            + spec.services,
            operations=operations,
            setup=tuple(self._workspace),
        )
        hand = self.workers[name] = Hand(spec, hello, self._on_change)
        return hand
