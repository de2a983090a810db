"""A generation on its way through the stages, each of which can be called by itself."""

import inspect
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self

import msgspec

from pulsing_kernel.client.system import ServiceProxy
from pulsing_kernel.extensions import records
from pulsing_kernel.extensions.records import Generation
from pulsing_kernel.extensions.sources import Invalid
from pulsing_kernel.extensions.terms import Terms
from pulsing_kernel.extensions.trial import Trial, describe
from pulsing_kernel.extensions.validation import validate
from pulsing_kernel.protocol import generations as bodies
from pulsing_kernel.protocol.errors import Code, Rejected, ServiceError
from pulsing_kernel.protocol.generations import Plan, Program, Signature, Stage
from pulsing_kernel.transport.call import Call

Check = Callable[[Any], object]
Watcher = Callable[["Candidate", Stage], object]
_STATES = {"validate": "validated", "stage": "staged", "check": "checked", "evaluate": "evaluated"}


class Candidate:
    """Each stage first runs those before it, and raises Rejected if it fails.

    As a context manager, it ends its process, and is abandoned unless it got somewhere.
    """

    def __init__(
        self,
        service: str,
        program: Program,
        terms: Terms,
        *,
        parent: int | None = None,
        number: int | None = None,
        reuse: bool = True,
    ) -> None:
        """Archives `program`, unless it is generation `number` already."""
        self.service = service
        self.watcher: Watcher | None = None
        self.eager = True  # it archives each stage as it passes, and not just at the end
        self._terms = terms
        self._program, self._fault = _storable(program)
        if number is None:
            proposal = {"program": self._program, "parent": parent, "reuse": reuse}
            self.basis = records.ask("propose", id=service, **proposal).result()
        else:
            self.basis = records.ask("basis", id=service).result()
        self.number: int = number or self.basis["number"]
        self._known: bool = number is not None or self.basis["known"]  # then its record stands
        self._record = bodies.Record(service, self.number)
        self._plan: Plan | None = None
        self._trial: Trial | None = None
        self._checked = False
        self._over: ServiceError | None = None

    @property
    def generation(self) -> Generation:
        return records.get(self.service, self.number)

    @property
    def proxy(self) -> ServiceProxy:
        """Calls the staged process, as `pk.service` calls the serving one."""
        return self._staged().proxy

    @property
    def is_serving(self) -> bool:
        """Whether this very generation serves every request already, on the same terms."""
        plans: list[str] = self.basis["plans"]
        return self._known and plans == [self._validated().fingerprint()]

    def validate(self) -> Self:
        """Check syntax, interface, contract, settings, grant and packages. Nothing is run."""
        self._validated()
        return self

    def stage(self) -> Self:
        """Load it in a new sandboxed process, which never serves."""
        self._staged()
        return self

    def check(self, *checks: Check) -> Self:
        """Run its `health` and `test_*` functions inside it, then each `check(proxy)` here."""
        trial = self._staged()
        with self._stage("check"):
            if not self._checked:
                trial.run_own_checks()
            for check in checks:
                with trial.running(f"the check {getattr(check, '__name__', check)}"):
                    verdict = settle(check(trial.proxy))
                    if _is_false(verdict):
                        raise Invalid("it returned False")
        self._checked = True
        return self

    def evaluate(
        self, evaluate: Check, evaluator: str, checks: Iterable[Check] = (), step: bool = False
    ) -> float:
        """Score it within the time limit, archive that under `evaluator`, and end its process."""
        self._record.evaluator, self._record.step = evaluator, step
        trial = self.check(*checks)._staged()
        with self._stage("evaluate"), trial.running("evaluate", self._terms.limits.seconds):
            self._record.score = score = _as_score(settle(evaluate(trial.proxy)))
        self._end(None)
        return score

    def activate(
        self, *, probation: float = 30.0, canary: float | None = None, keep_state: bool = True
    ) -> Generation:
        """Have the node start a clean process, move the state to it, and switch."""
        if not self._checked:
            self.check()
        self._end_trial()
        terms = {"probation_secs": probation, "canary": canary, "keep_state": keep_state}
        with self._stage("activate", by_node=True):
            self._flush()
            self._over = ServiceError(Code.CONFLICT, f"{self} has been activated")
            try:
                return records.change(
                    "activate",
                    plan=self._plan,
                    epoch=self.basis["epoch"],
                    contract=self._terms.contract,
                    **terms,
                )
            except ServiceError:
                self._over = None
                raise

    def discard(self, wait: bool = True) -> None:
        """End its process. The archive keeps it as abandoned."""
        if self._over is None:
            self._record.step, self._record.score = False, None
            with suppress(ServiceError):  # the node has ended, which comes to the same
                self._end("abandoned", wait=wait)

    def interrupt(self) -> None:
        """From any thread: end its process, so that the stage in hand gives up."""
        if (trial := self._trial) is not None:
            trial.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.discard(wait=kind is not KeyboardInterrupt)  # a stuck node may be why the user gave up

    def __repr__(self) -> str:
        return f"<candidate {self.number} of {self.service}>"

    def _validated(self) -> Plan:
        if self._plan is None:
            with self._stage("validate"):
                if self._fault is not None:
                    raise Invalid(self._fault)
                stored = msgspec.convert(self.basis["contract"] or [], list[Signature])
                terms, program = self._terms, self._program
                valid = validate(self.service, program, terms.allow, terms.contract or stored)
                self._record.interface = valid.interface
                sandbox = terms.sandbox_for(program.language, valid.packages)
                sandbox = {**sandbox, "numpy": _may_use_numpy(program.source, valid.interface)}
                self._plan = Plan(
                    self.service, self.number, program, valid.interface, sandbox, terms.remote
                )
        return self._plan

    def _staged(self) -> Trial:
        if self._over is not None:
            raise self._over
        if self._trial is None:
            plan = self._validated()
            with self._stage("stage"):
                self._trial = Trial(plan)
                self._trial.wait_until_loaded()
        return self._trial

    @contextmanager
    def _stage(self, name: str, by_node: bool = False) -> Iterator[None]:
        if self._over is not None:
            raise self._over
        began = time.perf_counter()
        try:
            yield
        except (Invalid, ServiceError) as failure:
            cause = describe(failure, self._program.source)
            code = Code.CONFLICT if by_node and _is_conflict(failure) else Code.INVALID_ARGUMENT
            self._note(Stage(name, False, time.perf_counter() - began, cause[-300:]))
            self._record.error, self._record.score = cause, None
            rejected = Rejected(self.service, self.number, name, cause, code)
            self._end("rejected", rejected)
            raise rejected from failure.__cause__
        if not by_node:
            self._record.state = _STATES[name]
            self._note(Stage(name, True, time.perf_counter() - began))
            if self.eager:
                self._flush(wait=False)

    def _note(self, stage: Stage) -> None:
        self._record.stages.append(stage)
        if self.watcher is not None:
            self.watcher(self, stage)

    def _end(
        self, state: str | None, reason: ServiceError | None = None, wait: bool = True
    ) -> None:
        self._over = reason or ServiceError(Code.CONFLICT, f"{self} has ended")
        self._end_trial()
        self._record.state = state or self._record.state
        self._flush(wait)

    def _end_trial(self) -> None:
        if (trial := self._trial) is not None:
            self._record.logs = trial.close()

    def _flush(self, wait: bool = True) -> None:
        record = self._record
        self._record = bodies.Record(self.service, self.number)
        self._record.evaluator, self._record.step = record.evaluator, record.step
        fields: Mapping[str, Any] = msgspec.structs.asdict(record)
        if self._known:
            fields = {key: fields[key] for key in ("id", "number", "evaluator", "score", "step")}
        if not self._known or record.evaluator:
            call = records.ask("record", **fields)
            if wait:
                call.result()


def _storable(program: Program) -> tuple[Program, str | None]:
    """As much of a faulty source as can be archived, and its fault."""
    data, most = program.source.encode(errors="replace"), bodies.MAX_SOURCE_BYTES
    if (text := data[:most].decode(errors="ignore")) == program.source:
        return program, None
    large = f"the source is {len(data):,} bytes, and the limit is {most:,}"
    fault = large if len(data) > most else "the source is not valid Unicode"
    return msgspec.structs.replace(program, source=text), fault


def _may_use_numpy(source: str, interface: bodies.Interface) -> bool:
    """A guess, for speed alone: it imports some package, or may be sent an array."""
    imported = set(re.findall(r"^[ \t]*(?:import|from) +(\w+)", source, re.M))
    untyped = any({} in each.parameters["properties"].values() for each in interface.operations)
    return untyped or "numpy" in source or not imported <= sys.stdlib_module_names


def _is_conflict(failure: Exception) -> bool:
    return isinstance(failure, ServiceError) and failure.code == Code.CONFLICT


def _is_false(verdict: Any) -> bool:
    """NumPy's and torch's False count too."""
    return (verdict.item() if getattr(verdict, "ndim", None) == 0 else verdict) is False


def _as_score(value: Any) -> float:
    score = float(value) if hasattr(value, "__float__") else float("nan")
    if score - score != 0:
        raise Invalid(f"a score is a finite number, not {value!r:.100}")
    return score


def settle(value: Any) -> Any:
    """The result of a user's function, which may be async, or may return a call."""
    if inspect.iscoroutine(value):
        import asyncio

        pool = ThreadPoolExecutor(1)  # a notebook's thread is running a loop already
        try:
            value = pool.submit(asyncio.run, value).result()
        finally:
            pool.shutdown(wait=False)
    return value.result() if isinstance(value, Call) else value
