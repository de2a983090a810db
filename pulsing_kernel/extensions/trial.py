"""A candidate's own sandboxed process. The kernel calls it directly, and it never serves."""

import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from pulsing_kernel.client.sandboxes import surroundings
from pulsing_kernel.client.system import ServiceProxy, System
from pulsing_kernel.extensions.sources import Invalid
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.protocol.generations import MAX_ERROR_CHARACTERS, TEST, Plan
from pulsing_kernel.sandbox.spec import Spec
from pulsing_kernel.transport import reactor
from pulsing_kernel.transport.call import Call
from pulsing_kernel.worker_protocol.host import Worker, WorkerDied
from pulsing_kernel.worker_protocol.messages import Hello

_QUEUE = 1 << 20  # a check may send all of its calls at once


class Abandoned(Exception):
    """The trial was ended from outside, which says nothing about the candidate."""


class Trial(System):
    """A system with one service in it, so that its proxy is just like `pk.service`'s."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._names = [operation.name for operation in plan.interface.operations]
        self._abandoned = False
        ends = self._ends = list[str]()
        spec, hello = msgspec.convert(plan.sandbox, Spec), Hello(**plan.hello())
        self._worker = Worker(
            surroundings, spec, hello, queue=_QUEUE, on_end=lambda died: ends.append(died.cause)
        )
        weakref.finalize(self, reactor.current().soon, self._worker.close).atexit = False

    @property
    def proxy(self) -> ServiceProxy:
        return ServiceProxy(self, self._plan.id, self._names)

    def request(
        self,
        service: str,
        operation: str,
        body: object = None,
        timeout: float | None = None,
        *,
        traceparent: str | None = None,
    ) -> Call[Any]:
        if operation not in self._names:
            missing = f"{service} has no operation {operation!r}.{nearest(operation, self._names)}"
            raise ServiceError(Code.NOT_FOUND, missing)
        return self._worker.call(operation, body)

    def wait_until_loaded(self) -> None:
        with self.running(None):
            self._worker.ready.result()

    def run_own_checks(self) -> None:
        interface = self._plan.interface
        if "health" in interface.hooks:
            with self.running("its health()"):
                if (verdict := self._worker.health().result()) is False or verdict == "unhealthy":
                    raise Invalid(f"it returned {verdict!r}")
        for name in interface.tests:
            with self.running(f"its {name}"):
                if not self._worker.call(TEST, {"name": name}).result():
                    raise Invalid("it returned False")

    @contextmanager
    def running(self, what: str | None, seconds: float | None = None) -> Iterator[None]:
        """Whatever goes wrong is Invalid, even an end of the process that the user's code hid."""
        began, failure, ends, worker = time.monotonic(), None, self._ends, self._worker

        def expire() -> None:
            ends.append(f"ran for longer than its time limit of {seconds:g} s")
            worker.close(0)

        alarm = [expire] if seconds else []
        if seconds:
            reactor.current().later(
                began + seconds - time.monotonic(), lambda: alarm and alarm[0]()
            )
        try:
            yield
        except Exception as error:
            failure = error
        finally:
            alarm.clear()
        if self._abandoned:
            raise Abandoned
        if ends or failure:
            cause = f"it {ends[0]}" if ends or not failure else describe(failure)
            origin = None if ends or isinstance(failure, Invalid | ServiceError) else failure
            raise Invalid(f"{what} failed: {cause}" if what else cause) from origin

    def abandon(self) -> None:
        self._abandoned = True
        self._worker.close(0)

    def close(self) -> str:
        """Gives what it has printed."""
        self._worker.close(0)
        return self._worker.logs()

    def __repr__(self) -> str:
        return f"<trial of {self._plan.id} generation {self._plan.number}>"


def describe(failure: Exception, source: str = "") -> str:
    """A failure in words that can be archived."""
    if isinstance(failure, Invalid):
        text = failure.explain(source)
    elif isinstance(failure, ServiceError):
        text = f"it {failure.cause}" if isinstance(failure, WorkerDied) else failure.message
    else:
        text = traceback.format_exception_only(failure)[0].strip()
        if not str(failure):  # a bare assert
            text = f"{text}: {traceback.extract_tb(failure.__traceback__)[-1].line}"
    if len(text) > (most := MAX_ERROR_CHARACTERS):
        text = f"{text[: most // 4]}\n...\n{text[-most // 2 :]}"
    return text.encode(errors="replace").decode()
