"""Gathers the messages of one traced cell. They come from client/tracing.py, in every process."""

import threading
import time
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from pulsing_kernel.client.tracing import MOST_MESSAGES
from pulsing_kernel.jupyter.tables import Table, duration, number
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.protocol.frames import TRACED_CELL
from pulsing_kernel.transport import attachment

_GRACE_SECONDS = 0.25  # for calls that are still under way when the cell ends

_recordings: WeakValueDictionary[int, Recording] = WeakValueDictionary()  # one for each shell


class Recording:
    """Starts at once, for the cell that is running."""

    def __init__(self) -> None:
        self._began = time.time()
        self._messages: dict[bytes, dict[str, Any]] = {}
        self._changed = threading.Condition()
        self._plain_cell = attachment.current_cell()
        self._cell = self._plain_cell | TRACED_CELL
        attachment.cells[self._cell] = attachment.cells.get(self._plain_cell, {})
        _recordings[self._cell] = self
        attachment.handlers["trace"] = _on_event
        attachment.begin_cell(self._cell)

    def finish(self) -> dict[str, Any]:
        """The `Trace` of labextension/views/trace.tsx."""
        attachment.begin_cell(self._plain_cell)
        self._catch_up()
        with self._changed:
            self._changed.wait_for(self._all_answered, _GRACE_SECONDS)
        self._catch_up()  # a call's answer can overtake the report of a call that it made
        with self._changed:
            found = sorted(map(self._shown, self._messages.values()), key=lambda m: m["sent"])
        return {"messages": found[:MOST_MESSAGES], "cut_short": len(found) > MOST_MESSAGES}

    def _catch_up(self) -> None:
        if node := attachment.current:
            with suppress(ServiceError, TimeoutError):
                node.request("catch_up").result(2)
                node.source.release()

    def add(self, key: bytes, fields: dict[str, Any]) -> None:
        with self._changed:
            self._messages.setdefault(key, {}).update(fields)
            self._changed.notify()

    def _all_answered(self) -> bool:
        return all(message["outcome"] != "pending" for message in self._messages.values())

    def _shown(self, message: dict[str, Any]) -> dict[str, Any]:
        answered = message.get("answered")
        times = {"sent": message["sent"] - self._began, "answered": None}
        return message | times | ({"answered": answered - self._began} if answered else {})


def _on_event(request: object, cell: int, key: bytes, fields: dict[str, Any]) -> None:
    if recording := _recordings.get(cell):
        recording.add(key, fields)


def as_table(trace: dict[str, Any]) -> Table:
    rows = ({**m, "took": m["answered"] and m["answered"] - m["sent"]} for m in trace["messages"])
    at, took = number("sent", "at", duration), number("took", show=duration)
    notes = [f"Only the first {MOST_MESSAGES} messages were traced."] * trace["cut_short"]
    columns = at, "sender", "receiver", "label", "outcome", took
    return Table(rows, columns, "The cell sent no messages.", notes)
