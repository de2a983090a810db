"""From a class and its arguments to a running actor."""

import os
import sys
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pulsing_kernel.client import description, fingerprint, session
from pulsing_kernel.client.connection import SocketConnection
from pulsing_kernel.client.handle import Handle
from pulsing_kernel.client.route import Route
from pulsing_kernel.client.upgrading import Code, pack_class, send_upgrade
from pulsing_kernel.protocol.addresses import new_id
from pulsing_kernel.protocol.errors import ActorDied, ServiceError
from pulsing_kernel.protocol.errors import Code as ErrorCode
from pulsing_kernel.protocol.records import Birth, Identity, Options, Spawn, Surroundings
from pulsing_kernel.transport import attachment, captures, interrupts, parcel
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.channel import HasFileno
from pulsing_kernel.transport.link import socket_pair


class ClassFacts:
    """What is worked out once for each class."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.methods = description.methods(cls)
        self.traits = description.traits(cls)
        parameters = description.bound_signature(cls, "__init__").parameters.values()
        self.positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.keywords = {
            p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }

    def takes(self, keyword: str, positional_count: int) -> bool:
        return keyword in self.keywords and keyword not in self.positional[:positional_count]


class Blueprint:
    """All that it takes to spawn, packed once however many actors are made from it."""

    def __init__(
        self, facts: ClassFacts, options: Options, args: Any, kwargs: Any, replace: bool = False
    ) -> None:
        self.facts = facts
        self.options = options
        self.args = args
        self.kwargs = kwargs
        self.replace = replace

    def upgraded_to(self, cls: type) -> Blueprint:
        blueprint = Blueprint(ClassFacts(cls), self.options, self.args, self.kwargs, self.replace)
        if "_arguments" in vars(self):  # as they were when the first actor got them
            blueprint._arguments = self._arguments
        return blueprint

    @cached_property
    def _code(self) -> Code:
        return pack_class(self.facts.cls)

    @cached_property
    def _arguments(self) -> parcel.Packed:
        try:
            return parcel.pack((self.args, self.kwargs), frozen=True)
        except Exception as error:
            what = f"the arguments of {self.facts.cls.__name__}"
            raise captures.unsendable(what, self._named_arguments(), error) from None

    def spawn(self, name: str | None) -> Handle:
        node, cls, options = session.node(), self.facts.cls, self.options
        marks = self._fingerprint() if options.keep else {}
        if options.keep and not self.replace:
            for identity, old_marks in node.request("kept", name).result():
                return self._adopt(Route.to(identity), old_marks, marks)
        actor_id = new_id()
        identity = Identity(
            id=actor_id,
            name=name or f"{cls.__name__}-{int(actor_id) & 0xFFFFFFFF:08x}",
            module=str(cls.__module__),
            type=cls.__name__,
            methods=self.facts.methods,
            keep=options.keep,
        )
        birth = Birth(
            id=actor_id,
            name=identity["name"],
            concurrency=options.concurrency,
            cell=attachment.current_cell(),
            is_async=self.facts.traits["is_async"],
            receives=self.facts.traits["receives"],
        )
        spawn = Spawn(
            identity=identity,
            birth=birth,
            named=name is not None,
            options=tuple(options),
            around=None,
            parcels=[],
            fingerprint=marks,
        )
        if options.placement == "kernel":
            from pulsing_kernel.client import in_kernel

            route = in_kernel.spawn(node, spawn, cls, self.args, self.kwargs)
        elif options.placement == "ray":
            spawn["around"] = around = _surroundings(options)
            around["env"] = {"MPLBACKEND": around["env"].get("MPLBACKEND", "")}  # secrets stay here
            route = _ray_engine().spawn(node, spawn, self._code.packed, self._arguments)
            route.code_digest = self._code.digest
        else:
            route = self._spawn_process(node, spawn, self._code, self._arguments)
        route.cls, route.ends_with_handle = cls, name is None
        handle = Handle(route)
        # The node must be able to read the spawn before anyone else gets the handle. This also
        # keeps a burst of spawns from holding two descriptors each.
        node.link.channel.wait_flushed(10)
        return handle

    @interrupts.protected
    def _spawn_process(
        self, node: attachment.Attachment, spawn: Spawn, code: Code, arguments: parcel.Packed
    ) -> Route:
        packed = code.packed, arguments
        spawn["around"] = _surroundings(self.options)
        spawn["parcels"] = [(body, len(regions)) for body, regions, _ in packed]
        near, far = socket_pair()
        route = Route.to(spawn["identity"])
        route.connection = connection = SocketConnection(route, near)
        route.code_digest = code.digest
        connection.source.claim()
        attached: list[HasFileno] = [far, *code.packed[1], *arguments[1]]
        node.link.ask(connection.on_obituary, "spawn", spawn, attached=attached)
        return route

    def _named_arguments(self) -> dict[str, Any]:
        names = self.facts.positional
        labels = [*names, *(f"args[{i}]" for i in range(len(names), len(self.args)))]
        return dict(zip(labels, self.args, strict=False)) | dict(self.kwargs)

    def _fingerprint(self) -> dict[str, str]:
        given = {f"argument {name}": value for name, value in self._named_arguments().items()}
        given |= {f"option {name}": value for name, value in self.options._asdict().items()}
        try:
            return fingerprint.of_values(given) | fingerprint.of_constructor(self.facts.cls)
        except Exception:
            self._code, self._arguments  # noqa: B018 - these name the part that cannot be pickled
            raise

    def _adopt(self, route: Route, old: dict[str, str], new: dict[str, str]) -> Handle:
        if changed := sorted(key for key in old | new if old.get(key) != new.get(key)):
            raise ServiceError(
                ErrorCode.CONFLICT,
                f"the kept actor {route.name!r} was made differently. "
                f"Changed: {', '.join(changed)}. Pass replace=True to spawn it afresh, "
                f"or use pk.resolve({route.name!r}) as it is.",
            )

        def report(upgrade: Call[Any]) -> None:
            if (error := upgrade.exception()) and not isinstance(error, ActorDied):
                session.note(f"Actor {route.name!r} was adopted, but keeps its old code: {error!r}")

        handle = Handle(route)
        route.learn({**route.identity, "methods": self.facts.methods})  # calls queue behind it
        send_upgrade(route, self.facts.cls, self._code).add_done_callback(report)
        return handle


def _ray_engine() -> Any:
    """It is built on this package, so it is found by name."""
    if find_spec("ray") is None:
        advice = ": pip install ray"
        if sys.version_info >= (3, 15):
            advice = ", which has no build for this version of Python yet, so use Python 3.14."
        raise ModuleNotFoundError(f'placement="ray" needs Ray{advice}', name="ray")
    return import_module("pulsing_kernel.ray_engine.placing")


def _surroundings(options: Options) -> Surroundings:
    with open("/proc/self/status", "rb") as status:  # os.umask can only read it by changing it
        umask = int(status.read().partition(b"Umask:")[2].split()[0], 8)
    return Surroundings(
        env=os.environ | options.variables(),
        cwd=os.getcwd(),
        path=[str(entry) for entry in sys.path],
        argv=[str(argument) for argument in sys.argv],
        umask=umask,
        cpus=sorted(os.sched_getaffinity(0)),
        preload=session.worth_preloading(),
    )
