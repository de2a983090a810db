"""Keeps forge.runtime@1 up to date, off the call path, and takes its requests."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from pulsing_kernel.client import session
from pulsing_kernel.forge.events import Event
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport import attachment, reactor, threads
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.link import Request
from pulsing_kernel.worker_protocol.process import lock

_BATCH_SECONDS = 0.05
_MOST_IN_BATCH = 100  # no one could read more, and `forge.events` has them

_numbers = itertools.count(1)
_mirrors: weakref.WeakValueDictionary[str, Mirror] = weakref.WeakValueDictionary()
Json = dict[str, Any]


class Mirror:
    """It holds its Forge's methods weakly, so that a Forge ends with its last reference."""

    def __init__(self, describe: Callable[[], Json], obey: Callable[[str, Json], Json]) -> None:
        self.errors = 0
        self.obey = weakref.WeakMethod(obey)
        self._describe = weakref.WeakMethod(describe)
        self._changed: dict[str, Event] = {}
        self._asking: dict[str, Call[Any]] = {}
        self._due = True  # until the first flush
        self._ended = False
        self.id: str = session.node().request("forge", "name", next(_numbers)).result()
        _mirrors[self.id] = self

    def report(self, event: Event) -> None:
        self._changed[event.id] = event
        self.errors += event.state in ("error", "denied")
        if self._asking and event.id in self._asking and event.state != "asking":
            self._asking.pop(event.id).finish((False, ""))
            self.flush()
        elif not self._due:
            self.touch()

    def touch(self) -> None:
        if not self._due:
            self._due = True
            reactor.current().later(_BATCH_SECONDS, self.flush)

    def ask(self, event: Event, has_callback: bool) -> Call[tuple[bool, str]]:
        """A viewer's answer and reason. Without a callback, there has to be a viewer."""
        with lock:
            self._changed[event.id] = event
            self.flush()
            answer = session.node().request("forge", "ask", event.id, has_callback)
            self._asking[event.id] = answer
            return answer

    def flush(self) -> None:
        with lock:
            self._due, batch = False, self._batch()
            if (node := attachment.current) is not None and not self._ended:
                node.tell("forge", "update", *batch)

    def end(self) -> None:
        self._describe = lambda: None  # type: ignore[assignment]
        for answer in list(self._asking.values()):
            answer.finish((False, "the Forge was closed"))
        self.flush()
        self._ended = True  # a timer that is left must not tell the next node

    def _batch(self) -> tuple[str, Json | None, list[tuple[str, bool, bytes]]]:
        with lock:
            changed, self._changed = list(self._changed.values()), {}
            events = [(e.id, e.state == "asking", e.encode()) for e in changed[-_MOST_IN_BATCH:]]
            events += [(e.id, False, e.encode()) for e in changed[:-_MOST_IN_BATCH] if e.rule]
            describe = self._describe()
            return self.id, describe() if describe else None, events


def _on_request(request: Request, forge: str, operation: str, body: Json) -> None:
    def answer() -> None:
        try:
            if (mirror := _mirrors.get(forge)) is None or (obey := mirror.obey()) is None:
                raise ServiceError(Code.NOT_FOUND, f"{forge} has been closed")
            reply = obey(operation, body)
            mirror.flush()
            request.answer(reply)
        except ServiceError as refusal:
            request.refuse(refusal)
        except Exception as error:
            code = Code.INVALID_ARGUMENT if isinstance(error, ValueError) else Code.INTERNAL
            request.refuse(ServiceError(code, str(error)))

    threads.workers.submit(answer)


attachment.handlers["forge"] = _on_request
