"""Searching for better generations."""

import contextvars
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pulsing_kernel.client import fingerprint, session
from pulsing_kernel.client.progress import Progress
from pulsing_kernel.extensions import deploying, locks, records
from pulsing_kernel.extensions.candidate import Candidate, Check, settle
from pulsing_kernel.extensions.population import Population
from pulsing_kernel.extensions.records import Generation
from pulsing_kernel.extensions.terms import Terms, program_of
from pulsing_kernel.extensions.trial import Abandoned
from pulsing_kernel.protocol.errors import Code, Rejected
from pulsing_kernel.protocol.generations import Json

_MOST_WORKERS = 256
_MOST_FINALISTS = 10  # that are tried in turn, until one can be activated
_LOOK_SECONDS = 0.05
_STOP_SECONDS = 2.0  # for evaluations that were cut short to be archived as abandoned


@dataclass(frozen=True)
class Run:
    """What `evolve` came to."""

    best: Generation
    incumbent: Generation  # what served when it ended, with its score
    activated: bool
    steps: int  # done, in this call and in the interrupted ones that it resumed
    generations: list[Generation]  # the whole archive, with this evaluator's scores
    evaluator: str

    def __repr__(self) -> str:
        def told(generation: Generation) -> str:
            score = "no score" if generation.score is None else f"score {generation.score:.6g}"
            return f"generation {generation.number} ({score})"

        won = f"{told(self.best)} replaced" if self.activated else "nothing replaced"
        return f"<Run of {self.best.service}, {self.steps:,} steps: {won} {told(self.incumbent)}>"


def evolve(
    service: str,
    propose: Callable[[Generation], Any],
    evaluate: Check,
    steps: int = 50,
    *,
    seconds: float | None = None,
    workers: int | None = None,
    checks: Iterable[Check] = (),
    activate: bool = True,
    probation: float = 30.0,
    evaluator: str | None = None,
    seed: object = None,
    progress: bool | None = None,
    **terms: Any,
) -> Run:
    """Try `steps` sources from `propose(parent)`, and activate the best if it beats the incumbent.

    `propose` and `evaluate(candidate)` run here, on `workers` threads. It stops early after
    `seconds`. The same call resumes an interrupted run. Scores are compared only within one
    evaluator, known by its code and the data that it captures, or by the name `evaluator`.

    Candidates must pass `checks` and those of the service's deployment, whose limits they have
    too. `terms` are as for `deploy`: a grant is never inherited, and `timeout` also bounds each
    whole evaluation.
    """
    deploying.refuse_unknown(terms, *deploying.TERMS, *inspect.signature(evolve).parameters)
    deploying.check_probation(probation)
    workers = min(len(os.sched_getaffinity(0)), 16) if workers is None else workers
    if not isinstance(steps, int) or steps < 0 or not (seconds is None or seconds > 0):
        raise ValueError(f"steps and seconds are a budget, unlike {steps!r} and {seconds!r}")
    if not isinstance(workers, int) or not 1 <= workers <= _MOST_WORKERS:
        raise ValueError(f"workers must be from 1 to {_MOST_WORKERS}, not {workers!r}")
    if not callable(propose) or not callable(evaluate):
        raise TypeError("propose and evaluate must be functions")
    deadline = time.monotonic() + (seconds or float("inf"))
    checks = deploying.listed(checks)
    if service in deploying.latest:
        earlier, deployed = deploying.latest[service]
        checks = earlier + [check for check in checks if check not in earlier]
        terms = {"limits": deployed.limits, "remote": deployed.remote} | terms
    judge = _Judge(service, evaluate, checks, Terms(service, **terms))
    run = judge.find_run(evaluator)
    run |= {"id": service, "steps": steps, "done": 0 if run["finished"] else run["done"]}
    records.ask("runs/save", **run | {"finished": False}).result()
    search = _Search(judge, propose, steps, run["done"], seed)
    search.run(workers, deadline, Progress(service, steps, progress))
    outcome = judge.conclude(search.done, activate, probation)
    records.ask("runs/save", **run | {"done": search.done, "finished": True}).result()
    return outcome


class _Judge:
    """One evaluator, with the checks and terms that candidates are held to."""

    def __init__(self, service: str, evaluate: Check, checks: list[Check], terms: Terms) -> None:
        self.service = service
        self.terms = terms
        self.evaluator = ""
        self._evaluate = evaluate
        self._checks = checks

    def score(self, candidate: Candidate, step: bool = False) -> float:
        return candidate.evaluate(self._evaluate, self.evaluator, self._checks, step)

    def archived(self) -> list[Generation]:
        return records.history(self.service, evaluator=self.evaluator)

    def find_run(self, name: str | None) -> Json:
        """This evaluator's run, or a new one."""
        deploying.last_served(self.service)
        code, whole = (name, name) if name else fingerprint.of_function(self._evaluate)
        runs = records.ask("runs/list", id=self.service).result()["runs"]
        found = [run for run in runs if run["evaluator"] == whole]
        found = found or [run for run in runs if run["code"] == code][:1]
        if found and (found[0]["evaluator"] == whole or self._agrees(found[0]["evaluator"], whole)):
            self.evaluator = found[0]["evaluator"]
            return {key: found[0][key] for key in ("evaluator", "code", "done", "finished")}
        self.evaluator = whole
        return {"evaluator": whole, "code": code, "done": 0, "finished": False}

    def _agrees(self, earlier: str, current: str) -> bool:
        """Its data have changed, perhaps only a list that it logs to. Then scores have not."""
        self.evaluator, number = current, deploying.last_served(self.service)
        archived = records.history(self.service, evaluator=earlier)
        best = Population(archived, archived[0], None).best
        samples = {g.number: g for g in archived if g is best or g.number == number}
        return best is not None and all(self._again(g) == g.score for g in samples.values())

    def incumbent(self) -> tuple[Generation, list[Generation]]:
        """What serves, or served last, with its score; and the archive."""
        number, archived = deploying.last_served(self.service), self.archived()
        if (found := next(g for g in archived if g.number == number)).score is None:
            self._again(found, strict=True)
            archived = self.archived()
        return next(g for g in archived if g.number == number), archived

    def _revived(self, generation: Generation) -> Candidate:
        """Its score holds only for the versions of its packages that it had."""
        program, is_same = locks.renewed(self.service, generation.program)
        program = program if is_same else generation.program
        return Candidate(self.service, program, self.terms, number=generation.number)

    def _again(self, generation: Generation, strict: bool = False) -> float | None:
        with self._revived(generation) as candidate:
            try:
                return self.score(candidate)
            except Rejected as rejected:
                # What cannot even load lacks a grant, and a NameError is the evaluator's own.
                ours = isinstance(rejected.__cause__, NameError | ImportError | AttributeError)
                if strict and (ours or rejected.stage in ("validate", "stage")):
                    raise
                if strict:
                    session.note(f"The incumbent fails, so any score beats it: {rejected.cause}")
                return None

    def conclude(self, steps: int, activate: bool, probation: float) -> Run:
        epoch = records.ask("basis", id=self.service).result()["epoch"]
        incumbent, archived = self.incumbent()  # it may have changed meanwhile
        bar = float("-inf") if incumbent.score is None else incumbent.score
        ranked = Population(archived, incumbent, None).ranked[:_MOST_FINALISTS]
        better = (g for g in ranked if (g.score or 0) > bar)
        winners = (g for g in better if not activate or self._activate(g, epoch, probation))
        best = next(winners, incumbent)
        activated = activate and best is not incumbent
        archived = self.archived() if activated else archived
        now = {generation.number: generation for generation in archived}
        chosen = now[best.number], now[incumbent.number]
        return Run(*chosen, activated, steps, archived, self.evaluator)

    def _activate(self, best: Generation, epoch: int, probation: float) -> bool:
        """A score does not show that it can take the state. If it cannot, the next best may."""
        with self._revived(best) as winner:
            winner.basis["epoch"] = epoch
            try:
                winner.check(*self._checks).activate(probation=probation)
            except Rejected as rejected:
                if rejected.code == Code.CONFLICT:
                    raise
                session.note(f"{rejected}\nIt is passed over, in spite of its score.")
                return False
        deploying.latest[self.service] = self._checks, self.terms
        return True


class _Search:
    """Threads that each propose and evaluate in turn, until the budget is spent."""

    def __init__(
        self,
        judge: _Judge,
        propose: Callable[[Generation], Any],
        steps: int,
        done: int,
        seed: object,
    ) -> None:
        incumbent, archived = judge.incumbent()
        self.population = Population(archived, incumbent, seed and (seed, len(archived)))
        self.done = done
        self._judge = judge
        self._propose = propose
        self._settings = incumbent.settings
        self._left = steps - done
        self._seen = {g.digest for g in archived if g.score is not None}
        self._rejected = 0
        self._running: set[Candidate] = set()
        self._failure: BaseException | None = None
        self._stopping = False
        self._changed = threading.Condition()

    def run(self, workers: int, deadline: float, progress: Progress) -> None:
        threads = [
            threading.Thread(target=contextvars.copy_context().run, args=[self._work], daemon=True)
            for _ in range(min(workers, self._left))
        ]
        try:
            for thread in threads:
                thread.start()
            while not self._stopping and time.monotonic() < deadline:
                if (alive := next(filter(threading.Thread.is_alive, threads), None)) is None:
                    break
                alive.join(_LOOK_SECONDS)
                self._show(progress)
        finally:
            self._stop()
            self._show(progress)
            progress.close()
        if self._failure is not None:
            raise self._failure

    def _show(self, progress: Progress) -> None:
        best = self.population.best
        leader = f"best {best.score:.6g} (generation {best.number}), " if best else ""
        progress.advance(self.done, f"{leader}{self._rejected} rejected")

    def _stop(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        with self._changed:
            self._stopping = True
            while self._running and time.monotonic() < deadline:
                for candidate in self._running:
                    candidate.interrupt()
                self._changed.wait(_LOOK_SECONDS)

    def _work(self) -> None:
        try:
            while True:
                with self._changed:
                    if self._stopping or self._left <= 0:
                        return
                    self._left -= 1
                    parent = self.population.choose()
                with suppress(Abandoned):
                    self._step(parent)
        except BaseException as error:
            self._failure, self._stopping = self._failure or error, True

    def _step(self, parent: Generation) -> None:
        judge, service = self._judge, self._judge.service
        if not isinstance(source := settle(self._propose(parent)), str):
            raise TypeError(f"propose must return source text, not {source!r:.100}")
        program = program_of(service, source, parent.language, self._settings)
        with self._changed:
            if self._stopping:
                return
            repeated = program.digest in self._seen
            self._seen.add(program.digest)
        if repeated:
            records.ask(
                "record", id=service, number=parent.number, evaluator=judge.evaluator, step=True
            ).result()
            with self._changed:
                self.population.blame(parent.number, "it repeated an earlier version")
                self.done += 1
            return
        with Candidate(service, program, judge.terms, parent=parent.number, reuse=False) as child:
            about = service, child.number, "evaluated", program.source, parent.number
            rest = {
                "language": program.language,
                "settings": program.settings,
                "lock": program.lock,
            }
            self._try(child, Generation(*about, digest=program.digest, **rest))  # type: ignore[arg-type]

    def _try(self, child: Candidate, draft: Generation) -> None:
        child.eager = False
        with self._changed:
            self._running.add(child)
        try:
            if self._stopping:
                raise Abandoned
            try:
                outcome = replace(draft, score=self._judge.score(child, step=True))
            except Rejected as rejected:
                outcome = replace(draft, state="rejected", error=rejected.cause)
            with self._changed:
                self.population.add(outcome)
                self._rejected += outcome.score is None
                self.done += 1
        finally:
            child.discard()
            with self._changed:
                self._running.discard(child)
                self._changed.notify_all()
