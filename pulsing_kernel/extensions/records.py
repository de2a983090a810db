"""Generations as the user sees them, and the requests that need no new source."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from pulsing_kernel.client import session
from pulsing_kernel.client.system import finish, request
from pulsing_kernel.protocol.generations import EXTENSIONS, Json, Lock, Program, Stage
from pulsing_kernel.transport.call import Call


@dataclass(frozen=True)
class Generation:
    """One version of a service, as it stood when this was read."""

    service: str
    number: int
    state: str
    source: str
    parent: int | None
    score: float | None = None
    error: str | None = None
    note: str | None = None  # of its latest activation: which state it was given
    stages: tuple[Stage, ...] = ()
    digest: str = ""
    language: str = "python"
    settings: Json = field(default_factory=dict, hash=False)
    lock: Lock | None = field(default=None, hash=False)
    created: int = 0  # Unix milliseconds
    failures: tuple[str, ...] = ()  # in `evolve`: the latest errors of it and of its children

    @property
    def logs(self) -> str:
        """The end of what it has printed."""
        return str(ask("get", id=self.service, number=self.number).result()["logs"])

    @property
    def program(self) -> Program:
        return Program(self.source, self.language, self.settings, self.lock)

    @property
    def summary(self) -> str:
        """Its error or its note, in one line."""
        lines = (self.error or self.note or "").strip().split("\n")
        if len(lines) > 1 and not lines[0].startswith("line "):  # a traceback
            lines[0] = f"{lines[0].partition(': ')[0]}: {lines[-1]}"
        return lines[0][:200]

    def __repr__(self) -> str:
        score = "" if self.score is None else f", score {self.score:.6g}"
        detail = f". {self.summary}" if self.summary else ""
        return f"<{self.service} generation {self.number}: {self.state}{score}{detail}>"


def ask(operation: str, **body: Any) -> Call[Any]:
    return request(EXTENSIONS.id, operation, msgspec.to_builtins(body))


def change(operation: str, **body: Any) -> Generation:
    """Have the node make a change, and wait for it. An interrupt leaves it to finish."""
    return msgspec.convert(finish(ask(operation, **body).result()), Generation)


def get(service: str, number: int) -> Generation:
    return msgspec.convert(ask("get", id=service, number=number).result(), Generation)


def history(service: str, *, evaluator: str | None = None) -> list[Generation]:
    """Every generation in the archive, rejected ones too, oldest first.

    Scores are those of the latest run of `evolve`, or of the `evaluator` named there.
    """
    found: list[Generation] = []
    while True:
        after = found[-1].number if found else 0
        page = ask("history", id=service, after=after, sources=True, evaluator=evaluator).result()
        found += msgspec.convert(page["generations"], list[Generation])
        if not page["generations"] or found[-1].number >= page["service"]["generations"]:
            return found


def diff(service: str, old: int | None = None, new: int | None = None) -> str:
    """A unified diff of two sources. By default, of the serving one against its parent."""
    return str(ask("diff", id=service, old=old, new=new).result()["diff"])


def rollback(service: str, to: int | None = None) -> Generation:
    """Serve the generation that the current one replaced, or number `to`. Drops a canary first.

    It gets the current state if it can take that, and otherwise the state that it had when it was
    replaced. The `note` of the result says which.
    """
    return change("rollback", id=service, to=to)


def promote(service: str) -> Generation:
    """Give the canary all requests. Its probation begins."""
    return change("promote", id=service)


def commit(service: str) -> Generation:
    """End probation now. From then on, a crash restarts the generation, with no rollback."""
    return msgspec.convert(ask("commit", id=service).result(), Generation)


def archive_folder() -> Path:
    """The node fixed it when it started."""
    return _folder(session.node().key)


@cache
def _folder(node: str) -> Path:
    return Path(ask("list").result()["archive"]).parent
