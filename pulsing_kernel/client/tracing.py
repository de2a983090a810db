"""Reports the calls that a traced cell causes, from whichever process makes them.

The cell's number travels with every call, so an actor knows from that alone that it is traced.
"""

import os
import time
from collections import Counter
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.protocol.frames import MESSAGE, SERVICE_CELL, TELL, TRACED_CELL
from pulsing_kernel.transport import attachment, threads
from pulsing_kernel.transport.call import Call, current_job

if TYPE_CHECKING:
    from pulsing_kernel.client.connection import ActorCall

MOST_MESSAGES = 500  # of one cell
_LABEL_CHARACTERS = 120
_ARRAYS = ("numpy", "ndarray"), ("torch", "Tensor")

muted = ContextVar("muted", default=False)  # for work that goes on beside the cell, not for it
_reported: Counter[int] = Counter()  # by cell
_keys: WeakKeyDictionary[Call[Any], bytes] = WeakKeyDictionary()


def observe(call: Call[Any], receiver: str, label: str) -> None:
    """Report a request to a service or a tool, if a traced cell caused it."""
    if cell := _traced_cell():
        _follow(cell, call, receiver, label, replies=True, open_always=True)


def observe_call(call: ActorCall, args: Any, kwargs: Any) -> None:
    """Likewise for a call to an actor, just before it is sent."""
    if cell := _traced_cell():
        words = [*map(_brief, args), *(f"{name}={_brief(v)}" for name, v in kwargs.items())]
        label = f"{call.name}({', '.join(words)})"
        _follow(cell, call, call.connection.route.name, label, call.kind not in (TELL, MESSAGE))


def _traced_cell() -> int:
    """One message more than can be shown is reported, which tells that there were more."""
    cell = attachment.current_cell()
    traced = TRACED_CELL <= cell != SERVICE_CELL and not muted.get()
    return cell if traced and _reported[cell] <= MOST_MESSAGES else 0


def _follow(
    cell: int, call: Call[Any], receiver: str, label: str, replies: bool, open_always: bool = False
) -> None:
    key = _keys.setdefault(call, os.urandom(8))  # the same if it is sent again
    _reported[cell] += 1

    def report(**fields: object) -> None:
        if attachment.current is not None:
            attachment.current.tell("trace", cell, key, fields)

    def conclude(at: float) -> None:
        # A large result stays unopened. Only a refusal has to be opened to be known as one.
        if call.failed or open_always:
            call._unpack()  # `exception` would add its frames to the user's traceback
        report(answered=at if replies or call._error else None, outcome=_outcome(call._error))

    def on_answer() -> None:
        at = time.time()
        threads.workers.submit(lambda: conclude(at))

    ends = {"sender": _lane(_sender()), "receiver": _lane(receiver)}
    report(**ends, label=label[:_LABEL_CHARACTERS], sent=time.time(), outcome="pending")
    call.watch(on_answer)


def _outcome(error: BaseException | None) -> str:
    if isinstance(error, ServiceError):
        return error.code.value
    return "ok" if error is None else type(error).__name__


def _sender() -> str:
    from pulsing_kernel.runtime.life import hosted

    own = (life.actor for life in list(hosted.values()) if life.is_main)
    actor = getattr(current_job.get(), "actor", None) or next(own, None)
    return actor.name if actor else "system/mailbox"


def _lane(name: str) -> str:
    return "notebook" if name.startswith("system/mailbox") else name


def _brief(value: object) -> str:
    """Runs no `__repr__` of the user's, which could be slow."""
    from pulsing_kernel.client.handle import Handle, route_of

    if type(value) in (str, bytes):
        text: Any = value
        return repr(text) if len(text) <= 24 else f"{text[:22]!r}…"
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 1e18):
        return repr(value)
    if (type(value).__module__, type(value).__name__) in _ARRAYS:
        array: Any = value
        return f"{array.dtype}{list(array.shape)}"
    if isinstance(value, Handle):
        return _lane(route_of(value).name)
    return type(value).__name__
