"""The manifest of forge.runtime@1, and the bodies of its requests."""

from typing import Annotated, Literal

from msgspec import Meta

from pulsing_kernel.protocol.core import Name
from pulsing_kernel.protocol.manifest import Access, Body, Manifest, Operation


class OfForge(Body, kw_only=True):
    forge: Name | None = None  # may be left out when there is one


class Since(OfForge):
    since: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 200


class Attend(Body):
    secs: Annotated[float, Meta(ge=0, le=600)] = 10


class Answer(Body):
    id: Name
    allow: bool
    reason: Annotated[str, Meta(max_length=2000)] = ""


class Rule(OfForge):
    rule: Name
    decision: Literal["allow", "prompt", "forbid"]


class OfWorker(OfForge):
    worker: Name


FORGE = Manifest(
    id="forge.runtime@1",
    kind="core",
    upgrade_policy="with-node",
    capabilities=("forges",),
    operations=(
        Operation("list", "The Forges, with their grants, policies and workers."),
        Operation("events", "The calls that changed after `since`.", schema=Since),
        Operation("schemas", "A Forge's tools, as MCP lists them.", schema=OfForge),
        Operation("health", "A Forge's workers and their generations.", schema=OfForge),
        Operation("policy/get", "A Forge's rules.", schema=OfForge),
        Operation("policy/set", "Add or change a rule.", Access.ADMIN, schema=Rule),
        Operation("attend", "Say that someone can answer prompts for a while.", schema=Attend),
        Operation("approve", "Answer a call that is asking.", Access.OPERATE, schema=Answer),
        Operation(
            "workers/start", "Start a worker, a failed one too.", Access.OPERATE, schema=OfWorker
        ),
        Operation("workers/stop", "End a worker's process tree.", Access.OPERATE, schema=OfWorker),
    ),
)
