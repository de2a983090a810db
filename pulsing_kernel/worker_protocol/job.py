"""A request to a sandboxed worker, and the ways that it ends."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.link import Descriptor
from pulsing_kernel.worker_protocol import messages
from pulsing_kernel.worker_protocol.payload import Payload, unpack

if TYPE_CHECKING:
    from pulsing_kernel.worker_protocol.host import Worker

_CODES = {None: Code.UNAVAILABLE, "seconds": Code.DEADLINE_EXCEEDED}


class WorkerDied(ServiceError):
    """A worker ended before it answered. `limit` names the limit that ended it, if one did."""

    def __init__(self, cause: str, limit: str | None = None, logs: str = "") -> None:
        super().__init__(_CODES.get(limit, Code.RESOURCE_EXHAUSTED), f"the worker {cause}")
        self.args = cause, limit, logs
        self.cause, self.limit, self.logs = self.args


class Job(Call[Any]):
    """A request to a worker. A subclass may make something else of its outcome."""

    def __init__(
        self,
        label: str,
        timeout: float | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> None:
        super().__init__(label)
        self.timeout = timeout
        self.on_output = on_output
        self.worker: Worker | None = None
        self.id = 0
        self.frame = bytearray()
        self.fds: Sequence[Descriptor] = ()
        self.raw = False
        self.preparatory = False  # it goes before the queue, and its answer is no proof of health
        self.last = False  # its process ends once it has answered

    def on_text(self, text: str, is_log: bool) -> None:
        if self.on_output is not None and not is_log:
            self.on_output(text)

    def on_result(self, result: messages.Result, fds: Sequence[Descriptor]) -> None:
        if self.raw:
            self.finish(Payload(result.value, msgspec.to_builtins(result.arrays), fds))
        elif result.arrays:
            self.finish(Payload(result.value, result.arrays, fds), open=unpack)
        else:
            self.finish(result.value)

    def on_error(self, error: ServiceError) -> None:
        self.finish(error=error)

    def withdraw(self) -> None:
        if self.worker is not None:
            self.worker.withdraw(self)
