"""A call that the policy holds until someone has answered."""

import contextvars
import inspect
from collections.abc import Callable
from typing import Any

from pulsing_kernel.forge.calls import ToolCall, diff_in, read_result
from pulsing_kernel.forge.crew import Crew
from pulsing_kernel.forge.events import Event, abridge
from pulsing_kernel.forge.inside.entry import EDITING
from pulsing_kernel.forge.mirror import Mirror
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.transport import threads
from pulsing_kernel.worker_protocol.process import lock

Approver = Callable[[Event], Any]


def hold(
    call: ToolCall,
    arguments: dict[str, Any],
    run: Callable[[ToolCall, dict[str, Any]], object],
    approver: Approver | None,
    crew: Crew,
    mirror: Mirror,
) -> None:
    """Ask on another thread, and run the call if the answer is yes."""
    event, context = call.event, contextvars.copy_context()  # its prints go to the asking cell

    def ask() -> None:
        if event.tool in EDITING:
            preview = crew.pooled().call("preview", [event.tool, arguments]).result()
            if (result := read_result(preview, None, ())).is_error:  # there is nothing to approve
                return call.conclude(result)
            event.diff = diff_in(result)
        with lock:
            if call.finished:
                return None
            event.state, event.arguments = "asking", dict(arguments)
            answer = mirror.ask(event, approver is not None)
        if approver is not None:
            threads.workers.submit(lambda: answer.finish(context.run(_consult, approver, event)))
        allowed, reason = answer.result()
        with lock:
            event.arguments = abridge(arguments)
            if call.finished:
                return None
            if not allowed:
                text = f"This call was denied{f': {reason}' if reason else ''}. It did not run."
                return call.fail(text, "denied")
            event.state = "running"
            mirror.report(event)
        run(call, arguments)
        return None

    def guarded() -> None:
        try:
            ask()
        except ServiceError as error:
            call.on_error(error)

    threads.workers.submit(guarded)


def _consult(approver: Approver, event: Event) -> tuple[bool, str]:
    """Only True approves. A string is the reason for a denial."""
    try:
        if inspect.iscoroutine(answer := approver(event)):
            import asyncio

            answer = asyncio.run(answer)
    except BaseException as error:
        return False, f"the approver raised {error!r}"
    return answer is True, answer if isinstance(answer, str) else ""
