"""Taking a source through every stage."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from pulsing_kernel.extensions import locks, records
from pulsing_kernel.extensions.candidate import Candidate, Check
from pulsing_kernel.extensions.records import Generation
from pulsing_kernel.extensions.sources import Source
from pulsing_kernel.extensions.terms import Terms, program_of
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.protocol.generations import Program, Stage
from pulsing_kernel.sandbox.spec import Allow, Limits

TERMS = "allow", "timeout", "limits", "contract", "remote", "sandbox"
ROLLOUT = "checks", "probation", "canary", "keep_state", "progress"

# The checks and terms of each service's latest deployment, which `evolve` holds candidates to.
latest: dict[str, tuple[list[Check], Terms]] = {}


def deploy(
    service: str,
    source: Source,
    checks: Iterable[Check] = (),
    allow: Allow | None = None,
    timeout: float | None = None,
    contract: type | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    language: str | None = None,
    limits: Limits | None = None,
    remote: bool = False,
    sandbox: bool = True,
    **rollout: Any,
) -> Generation:
    """Make `source`, text or a Path, the next generation of `service`. Raises Rejected.

    It returns once the generation serves. Unchanged source and settings make no new generation.
    `timeout`, 30 s by default, limits its loading and each call. `rollout` takes:

    - `probation=30`: seconds in which a crash or bad health rolls it back
    - `canary=None`: a share of requests, such as 0.1, that it gets until `promote`
    - `keep_state=True`: False starts it without the current state
    - `progress=None`: whether to print each stage; by default in notebooks and terminals
    """
    refuse_unknown(rollout, *TERMS, *ROLLOUT, "settings", "language")
    given = {"limits": limits, "contract": contract, "remote": remote, "sandbox": sandbox}
    terms = Terms(service, allow=allow, timeout=timeout, **given)  # type: ignore[arg-type]
    __tracebackhide__ = True
    return roll_out(
        service, program_of(service, source, language, settings), terms, checks, **rollout
    )


def restore(service: str, number: int | None = None, **options: Any) -> Generation:
    """Serve an archived generation, by default the one that served last, through every stage.

    It has its archived settings and lock, and only the grant that is given here. The options are
    those of `deploy`. If its lock was made for another Python, it gets the service's current one,
    and is a new generation if that has other versions.
    """
    rollout = take_rollout(options)
    terms = Terms(service, **options)
    found = records.get(service, number or last_served(service))
    __tracebackhide__ = True
    program, is_same = locks.renewed(service, found.program)
    return roll_out(service, program, terms, number=found.number if is_same else None, **rollout)


def propose(
    service: str,
    source: Source,
    *,
    settings: Mapping[str, Any] | None = None,
    language: str | None = None,
    **terms: Any,
) -> Candidate:
    """Archive `source`, and give a candidate whose stages you call yourself.

    `terms` are `allow`, `timeout`, `limits`, `contract`, `remote` and `sandbox`, as for `deploy`.
    """
    refuse_unknown(terms, *TERMS, "settings", "language")
    checked = Terms(service, **terms)
    return Candidate(service, program_of(service, source, language, settings), checked)


def last_served(service: str) -> int:
    basis = records.ask("basis", id=service).result()
    if (number := basis["active"] or basis["served"]) is None:
        message = f"no generation of {service} has served from {records.archive_folder()}"
        raise ServiceError(Code.NOT_FOUND, f"{message}: deploy one first")
    return int(number)


def take_rollout(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that are for `roll_out`, which leaves the terms."""
    refuse_unknown(options, *TERMS, *ROLLOUT)
    return {name: options.pop(name) for name in ROLLOUT if name in options}


def refuse_unknown(options: Iterable[str], *known: str) -> None:
    for name in options:
        if name not in known:
            raise TypeError(f"there is no option {name!r}.{nearest(name, known)}")


def check_probation(probation: float) -> None:
    if not isinstance(probation, int | float) or not 0 <= probation <= 1e7:
        raise ValueError(f"probation is a number of seconds, not {probation!r}")


def roll_out(
    service: str,
    program: Program,
    terms: Terms,
    checks: Iterable[Check] = (),
    *,
    number: int | None = None,
    probation: float = 30.0,
    canary: float | None = None,
    keep_state: bool = True,
    progress: bool | None = None,
) -> Generation:
    checks = listed(checks)
    check_probation(probation)
    if canary is not None and not 0 < canary < 1:
        raise ValueError(f"canary is a share between 0 and 1, such as 0.1, not {canary!r}")
    shown = _is_watched() if progress is None else progress
    __tracebackhide__ = True
    with Candidate(service, program, terms, number=number) as candidate:
        candidate.watcher = _show_stage if shown else None
        if candidate.is_serving:
            if checks:
                candidate.check(*checks)
            generation = candidate.generation
            ending = f"{_name(candidate)}: unchanged, and still active."
            if terms.contract:
                records.ask(
                    "record", id=service, number=generation.number, contract=terms.contract
                ).result()
        else:
            candidate.check(*checks)
            generation = candidate.activate(
                probation=probation, canary=canary, keep_state=keep_state
            )
            for stage in _since_activation(generation.stages) if shown else ():
                _show_stage(candidate, stage)
            ending = _outcome(_name(candidate), generation, probation)
    latest[service] = checks, terms
    if shown:
        print(ending)
    return generation


def listed(checks: Iterable[Check] | Check | None) -> list[Check]:
    found = [checks] if callable(checks) else list(checks or ())
    if not all(map(callable, found)):
        raise TypeError("checks is a list of functions, each of which takes the candidate")
    return found


def _is_watched() -> bool:
    return "ipykernel.kernelapp" in sys.modules or sys.stdout.isatty()


def _name(candidate: Candidate) -> str:
    return f"{candidate.service} generation {candidate.number}"


def _show_stage(candidate: Candidate, stage: Stage) -> None:
    print(f"{'✓' if stage.ok else '✗'} {stage.name:<8} {stage.seconds * 1000:8,.1f} ms")


def _since_activation(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    starts = [n for n, stage in enumerate(stages) if stage.name in ("activate", "canary")]
    return stages[starts[-1] :] if starts else ()


def _outcome(name: str, generation: Generation, probation: float) -> str:
    if generation.state == "canary":
        return f"{name} takes {generation.note}, until it is promoted or rolled back."
    window = f", on probation for {probation:g} s" if probation else ""
    return f"{name} is {generation.state}{window}. {generation.note or ''}".rstrip()
