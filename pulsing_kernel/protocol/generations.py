"""extensions@1: its manifest, and the data that describes a generation."""

import hashlib
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pulsing_kernel.protocol.core import ById, Count
from pulsing_kernel.protocol.manifest import Access, Body, Manifest, Operation
from pulsing_kernel.protocol.wire import MAX_BODY_BYTES

MAX_SOURCE_BYTES = 1 << 20
MAX_ERROR_CHARACTERS = 4000
MAX_LOG_CHARACTERS = 64 << 10

HOOKS = {"health": 0, "export_state": 0, "import_state": 1}  # with their numbers of arguments
# What each language's SDK offers beside the operations. No function can have such a name.
TEST, EXPORT, IMPORT, AS_JSON = ":test", ":export", ":import", ":json"

Json = dict[str, Any]
Number = Annotated[int, Meta(ge=1, le=2**53)]


class Signature(Struct):
    name: str
    parameters: Json  # schemas
    returns: Json
    doc: str = ""
    line: int | None = None


class Needs(Body):
    """What a source says that it must be granted."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: bool = False
    gpu: bool = False
    env: tuple[str, ...] = ()
    services: tuple[str, ...] = ()


class Interface(Struct):
    """What validation reads from a source."""

    operations: list[Signature] = []
    tests: list[str] = []
    hooks: list[str] = []
    settings: Json | None = None  # a schema
    arrays: bool = True  # its language can map them


class Package(Struct):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9-]*\Z")]
    version: Annotated[str, Meta(pattern=r"^[\w.!+]+\Z")]
    hashes: list[Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]]


class Lock(Struct):
    """Exact, hashed wheels for one runtime and platform."""

    runtime: str
    platform: str
    requirements: list[str]
    packages: list[Package]

    def __repr__(self) -> str:
        pins = ", ".join(f"{package.name}=={package.version}" for package in self.packages)
        return f"<Lock for {self.runtime} on {self.platform}: {pins}>"


class Program(Struct):
    """What makes a generation. It never changes."""

    source: str
    language: str
    settings: Json
    lock: Lock | None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()


class Stage(Struct, frozen=True):
    name: str
    ok: bool = True
    seconds: float = 0.0
    detail: str | None = None


class Plan(Struct):
    """All that it takes to start a generation. It holds the grant, so it is never archived."""

    id: str
    number: int
    program: Program
    interface: Interface
    sandbox: Json  # a sandbox.Spec
    remote: bool

    def fingerprint(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()

    def capabilities(self) -> list[str]:
        """The kinds of thing that it has been granted."""
        return [kind for kind in Needs.__struct_fields__ if self.sandbox[kind]]

    def hello(self) -> Json:
        """The fields of the worker protocol's first message."""
        interface, program = self.interface, self.program
        typed = program.language == "python"  # its SDK reads the annotations themselves
        schemas = {
            operation.name: None if typed else operation for operation in interface.operations
        }
        hooks = {"export_state": EXPORT, "import_state": IMPORT}
        own = [hooks[hook] for hook in interface.hooks if hook in hooks]
        fields = {} if typed or not interface.settings else interface.settings["properties"]
        settings = {name: field["default"] for name, field in fields.items() if "default" in field}
        setup = {"source": program.source, "settings": settings | program.settings}
        return {
            "service": self.id,
            "schema_hash": hashlib.sha256(msgspec.json.encode(interface.operations)).hexdigest(),
            "implementation": f"sha256:{program.digest}",
            "capabilities": self.capabilities(),
            "operations": [*schemas, *own, TEST],
            "setup": {**setup, "operations": schemas, "isolated": program.lock is not None},
        }


class Propose(ById):
    program: Program
    parent: Number | None = None  # by default, the one that served last
    reuse: bool = True  # if that one has the same program


class ByNumber(ById):
    number: Number


class Record(ByNumber):
    stages: list[Stage] = []  # noqa: RUF012
    state: str | None = None
    error: str | None = None
    logs: str | None = None
    interface: Interface | None = None
    contract: list[Signature] | None = None
    evaluator: str | None = None
    score: float | None = None
    step: bool = False  # it counts against the budget of the evaluator's run


class Activate(Body):
    plan: Plan
    epoch: int  # as `propose` gave it: any change since then is a conflict
    contract: list[Signature] | None = None
    probation_secs: Annotated[float, Meta(ge=0, le=1e7)] = 30.0
    canary: Annotated[float, Meta(gt=0, lt=1)] | None = None
    keep_state: bool = True


class Rollback(ById):
    to: Number | None = None
    expect: Number | None = None


class History(ById):
    limit: Count = 1000
    after: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    sources: bool = False
    evaluator: str | None = None


class Diff(ById):
    old: Number | None = None
    new: Number | None = None


class Run(ById):
    evaluator: str
    code: str  # the evaluator without its data
    steps: int
    done: int
    finished: bool = False


_any = partial(Operation, timeout_secs=60.0, max_concurrency=4096, while_draining=True)
_own = partial(_any, access=Access.ADMIN, max_request_bytes=MAX_BODY_BYTES)
_change = partial(Operation, access=Access.OPERATE, timeout_secs=60.0, returns_handle=True)

EXTENSIONS = Manifest(
    id="extensions@1",
    kind="core",
    upgrade_policy="with-node",
    capabilities=("directory", "sandboxes", "notes", "departures"),
    dependencies=("runtime@1",),
    operations=(
        _any("list", "List the services that have generations."),
        _any("history", "List a service's generations, oldest first.", schema=History),
        _any("get", "Give one generation, with its source and logs.", schema=ByNumber),
        _any("diff", "Compare the sources of two generations.", schema=Diff),
        _any("basis", "Give what a change starts from: contract and epoch.", schema=ById),
        _any("runs/list", "List a service's runs of evolve, latest first.", schema=ById),
        _own("runs/save", "Begin or finish a run of evolve.", schema=Run),
        _own("propose", "Archive a source as the next generation.", schema=Propose),
        _own("record", "Archive the results of stages.", schema=Record),
        _change(
            "activate",
            "Start a generation and switch to it.",
            access=Access.ADMIN,
            schema=Activate,
            max_request_bytes=MAX_BODY_BYTES,
        ),
        _change("promote", "Give the canary all traffic.", schema=ById),
        _change("rollback", "Serve an earlier generation.", schema=Rollback),
        _change("commit", "End probation now.", schema=ById, returns_handle=False),
    ),
)
