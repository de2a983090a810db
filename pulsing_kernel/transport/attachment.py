"""This process's link to its node, shared by the client and by the actors that live here."""

import os
import socket
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.shm import counters, region
from pulsing_kernel.shm.linux import raise_descriptor_limit
from pulsing_kernel.transport import interrupts, reactor
from pulsing_kernel.transport.call import Call, current_job
from pulsing_kernel.transport.channel import HasFileno
from pulsing_kernel.transport.link import Descriptor, Link, Request

# What the node may ask of this process. Handlers run on whichever thread reads, and never block.
handlers: dict[str, Callable[..., object]] = {}

current: Attachment | None = None
inherited_key: str | None = None  # in a forked child: the parent's node
cell = 0  # the notebook cell on whose behalf this process is working, unless a job says otherwise
subshell_cell: ContextVar[int] = ContextVar("subshell_cell")  # it runs beside the main shell's
cells: dict[int, dict[ContextVar[Any], Any]] = {}  # what sends output to each recent cell
printed = False  # output has gone to the node since this process last answered a call


class Attachment:
    def __init__(self, sock: socket.socket, key: str) -> None:
        global current
        raise_descriptor_limit()
        self.key = key
        self.alive = True
        self.on_end: list[Callable[[], object]] = []
        self.link = Link(sock, handlers, self._end, reactor.current().when_writable)
        # A request to an extension passes through two processes, so it is worth a longer poll.
        self.source = reactor.Source(self.link.channel.fd, self.link.channel.read, spins=2)
        self.tell = self.link.tell
        self._unreported: list[tuple[int, int | None]] = []
        self._report_due = False
        self.tell("counters", attached=[counters.own.region])
        region.observers[:] = [self._on_region]
        for held in region.held():
            self._on_region(held.id, held.size)
        current = self

    def request(
        self,
        operation: str,
        *args: object,
        attached: Sequence[HasFileno] = (),
        open: Callable[[Any, list[Descriptor]], Any] | None = None,
    ) -> Call[Any]:
        """Ask the node. `open` makes the result from the answer and its descriptors."""
        call: Call[Any] = Call(f"the node's {operation}", self.source)

        def then(answer: Any, fds: list[Descriptor]) -> None:
            if isinstance(answer, ServiceError):
                gone = ServiceError(Code.UNAVAILABLE, "the node has ended")
                call.finish(error=gone if self.link.channel.broken else answer)
            elif open is None:
                call.finish(answer)
            else:
                call.finish(answer, open=lambda value: open(value, fds))

        interrupts.guard()
        self.report_regions()
        self.source.claim()
        self.link.ask(then, operation, *args, attached=attached)
        return call

    def close(self) -> None:
        with self.source.reading:
            self._end()

    def _on_region(self, region_id: int, size: int | None) -> None:
        # This runs in finalizers, perhaps in the middle of a send.
        self._unreported.append((region_id, size))
        if not self._report_due:
            self._report_due = True
            reactor.current().soon(self.report_regions)

    @interrupts.protected
    def report_regions(self) -> None:
        if self._unreported:
            with self.link.channel.writing:  # two threads must not reorder their reports
                self._report_due = False
                changes, self._unreported = self._unreported, []
                self.tell("regions", changes)

    def _end(self) -> None:
        global current
        if not self.alive:
            return
        self.alive = False
        if current is self:
            current = None
            region.observers.clear()
        self.source.close()
        for callback in self.on_end:
            callback()
        self.link.close()


def current_cell() -> int:
    """The cell on whose behalf the calling code runs."""
    job = current_job.get()
    return job.cell if job else subshell_cell.get(cell)


def begin_cell(number: int) -> None:
    """Record that the calling shell is running that cell. A subshell has a thread of its own."""
    global cell
    if threading.current_thread() is threading.main_thread():
        cell = number
    else:
        subshell_cell.set(number)


def enter_cell(number: int) -> None:
    """Send what the current context prints to that cell."""
    for variable, value in cells.get(number, {}).items():
        variable.set(value)


def _lend(request: Request, region_ids: list[int]) -> None:
    found = [held for region_id in region_ids if (held := region.by_id(region_id))]
    if len(found) < len(region_ids):
        raise ServiceError(Code.NOT_FOUND, "the region has been released")
    request.answer(attached=found)


handlers.update(lend=_lend, identity=lambda request, identity: None)  # until there is a client
handlers.update(trace=lambda request, *event: None)  # until a cell is traced


def _after_fork() -> None:
    global current, inherited_key
    if current is not None:
        inherited_key, current.alive, current = current.key, False, None
    region.observers.clear()


os.register_at_fork(after_in_child=_after_fork)
