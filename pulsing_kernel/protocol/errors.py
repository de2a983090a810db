"""The errors that users catch."""

from enum import StrEnum


class Code(StrEnum):
    """Why the control plane refused a request."""

    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    NOT_FOUND = "NOT_FOUND"
    CONFLICT = "CONFLICT"
    UNAVAILABLE = "UNAVAILABLE"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    RESOURCE_EXHAUSTED = "RESOURCE_EXHAUSTED"
    INTERNAL = "INTERNAL"


class ServiceError(Exception):
    """The control plane refused a request. `code` says why."""

    def __init__(self, code: str, message: str, trace_id: str | None = None) -> None:
        super().__init__(code, message, trace_id)
        self.code = Code(code)
        self.message = message
        self.trace_id = trace_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Rejected(ServiceError):
    """A generation failed at `stage`, for `cause`. What was serving is untouched."""

    def __init__(
        self, service: str, number: int, stage: str, cause: str, code: str = Code.INVALID_ARGUMENT
    ) -> None:
        super().__init__(code, f"{service} generation {number} was rejected at {stage}: {cause}")
        self.args = service, number, stage, cause, code
        self.service = service
        self.number = number
        self.stage = stage
        self.cause = cause

    def __str__(self) -> str:
        return self.message


class ActorDied(Exception):
    """The actor ended before it answered. `cause` says how, and `logs` holds its last lines."""

    def __init__(self, actor: str, cause: str, logs: str = "") -> None:
        super().__init__(actor, cause, logs)
        self.actor = actor
        self.cause = cause
        self.logs = logs

    def __str__(self) -> str:
        summary = f"actor {self.actor!r} {self.cause}"
        return f"{summary}\nIts last output:\n{self.logs}" if self.logs else summary


class Deadlock(RuntimeError):
    """Actors are waiting for each other. The message names the cycle."""


class RemoteError(Exception):
    """Stands in for an actor's exception whose own type cannot be rebuilt in the caller."""


class Unsendable(TypeError):
    """A value cannot be pickled. The message gives the path to the part at fault."""


def nearest(word: str, choices: list[str] | tuple[str, ...]) -> str:
    """The end of an error message about a mistyped `word`: the best guess, or what there is."""
    import difflib

    if guesses := difflib.get_close_matches(word, choices, n=1, cutoff=0.5):
        return f" Did you mean {guesses[0]!r}?"
    if not choices:
        return ""
    more = ", ..." if len(choices) > 12 else "."
    return f" Choose from: {', '.join(sorted(choices)[:12])}{more}"
