"""Plain records that cross the link between a process and its node."""

from typing import NamedTuple, TypedDict


class Options(NamedTuple):
    """How an actor is placed and supervised."""

    restart: str = "never"
    max_restarts: int = 5
    backoff: float = 0.1
    keep: bool = False
    concurrency: int = 1
    memory: int | None = None
    threads: int | None = None
    env: dict[str, str] | None = None
    placement: str = "process"
    num_cpus: float | None = None
    num_gpus: float | None = None
    resources: dict[str, float] | None = None
    address: str | None = None

    def variables(self) -> dict[str, str]:
        """The environment variables that `threads` and `env` set."""
        libraries = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR") if self.threads else ()
        return {f"{name}_NUM_THREADS": str(self.threads) for name in libraries} | (self.env or {})


class Surroundings(TypedDict):
    """What a fresh child of the spawning process would inherit."""

    env: dict[str, str]
    cwd: str
    path: list[str]
    argv: list[str]
    umask: int
    cpus: list[int]
    preload: list[str]  # modules worth importing before the fork


class MethodInfo(TypedDict):
    """A public method, described without its code."""

    streams: bool
    doc: str | None
    parameters: list[tuple[str, int, str | None, str | None]]  # name, kind, default, annotation
    returns: str | None


class Identity(TypedDict):
    """All that a handle needs to know about its actor."""

    id: str
    name: str
    module: str
    type: str
    methods: dict[str, MethodInfo]
    keep: bool


class Obituary(TypedDict):
    """How one life of an actor ended."""

    cause: str
    logs: str
    final: bool  # False when a restart follows
    error: bytes | None  # the constructor's exception, pickled


class Birth(TypedDict):
    """What it takes to bring an actor to life, apart from its class and arguments."""

    id: str
    name: str
    concurrency: int
    is_async: bool  # it has async methods, so all of it runs in an event loop
    receives: bool  # it has a `receive` method
    cell: int


class Spawn(TypedDict):
    """A request for a new actor. The class and arguments are opaque to the node."""

    identity: Identity
    birth: Birth
    named: bool
    options: tuple[object, ...]
    around: Surroundings | None  # None for an actor in the caller's process
    parcels: list[tuple[bytes, int]]  # class, then arguments: a body and its number of regions
    fingerprint: dict[str, str]  # of a kept actor: digests of all that made its state
