"""Long work, which callers poll or cancel through a handle."""

import asyncio
import time
import traceback
import uuid
from typing import Any

from pulsing_kernel.node.core.context import Caller, Context, LongWork
from pulsing_kernel.protocol.errors import Code, ServiceError

MOST_RUNNING = 64
_REMEMBERED = 256


class Handle:
    def __init__(self, context: Context, work: LongWork) -> None:
        self.id = str(uuid.uuid4())
        self.context = context
        self.cancellable = work.cancellable
        self.started = int(time.time() * 1000)
        self.task = asyncio.create_task(work.run())
        self.task.add_done_callback(self._log_failure)

    def describe(self) -> dict[str, Any]:
        task, result, error = self.task, None, None
        if not task.done():
            state = "running"
        elif task.cancelled():
            state = "cancelled"
        elif failure := task.exception():
            known = failure if isinstance(failure, ServiceError) else internal_error(self.context)
            state, error = "failed", {"code": known.code, "message": known.message}
        else:
            state, result = "succeeded", task.result()
        return {
            "operation_id": self.id,
            "target": self.context.target,
            "operation": self.context.operation,
            "principal": self.context.caller.principal,
            "started": self.started,
            "state": state,
            "result": result,
            "error": error,
        }

    def _log_failure(self, task: asyncio.Task[Any]) -> None:
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, ServiceError):
            traceback.print_exception(error)


def internal_error(context: Context) -> ServiceError:
    return ServiceError(
        Code.INTERNAL, f"internal error in trace {context.trace_id}", context.trace_id
    )


class Operations:
    def __init__(self) -> None:
        self.handles: dict[str, Handle] = {}

    def start(self, context: Context, work: LongWork) -> Handle:
        done = [handle.id for handle in self.handles.values() if handle.task.done()]
        if len(self.handles) - len(done) >= MOST_RUNNING:
            raise ServiceError(Code.RESOURCE_EXHAUSTED, f"{MOST_RUNNING} operations are running")
        for old in done[:-_REMEMBERED]:
            del self.handles[old]
        handle = Handle(context, work)
        self.handles[handle.id] = handle
        return handle

    def get(self, operation_id: str) -> Handle:
        if operation_id not in self.handles:
            raise ServiceError(Code.NOT_FOUND, f"there is no operation {operation_id!r}")
        return self.handles[operation_id]

    async def cancel(self, operation_id: str, caller: Caller) -> Handle:
        """A remote caller may cancel only its own. All local callers are the node's owner."""
        handle = self.get(operation_id)
        if caller.remote and caller.principal != handle.context.caller.principal:
            raise ServiceError(Code.PERMISSION_DENIED, "another caller started this operation")
        if not handle.task.done():
            if not handle.cancellable:
                raise ServiceError(Code.CONFLICT, "this operation cannot be undone once begun")
            handle.task.cancel()
            await asyncio.wait([handle.task])
        return handle
