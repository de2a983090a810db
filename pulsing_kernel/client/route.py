"""The way from this process to one actor. It outlasts restarts, and all handles share it."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from pulsing_kernel.client import session
from pulsing_kernel.client.connection import ActorCall, Connection, SocketConnection
from pulsing_kernel.client.session import routes
from pulsing_kernel.protocol.errors import ActorDied
from pulsing_kernel.protocol.frames import MESSAGE, TELL
from pulsing_kernel.protocol.records import Identity, Obituary
from pulsing_kernel.runtime.life import hosted
from pulsing_kernel.transport import attachment, failures, interrupts, reactor
from pulsing_kernel.transport.call import Call, Raised
from pulsing_kernel.transport.link import Request, socket_pair

_OBITUARY_SECONDS = 10

_lock = threading.RLock()


class Claim:
    """Held by a handle and its methods. When the last is gone, an unnamed actor ends."""

    def __init__(self, route: Route) -> None:
        self.route = route


class Route:
    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.id = identity["id"]
        self.name = identity["name"]
        self.cls: type | None = None  # if this process has it
        self.code_digest: str | None = None  # of that class and its helpers, as the actor got them
        self.ends_with_handle = False
        self.obituary: Obituary | None = None  # once the actor has ended for good
        self.connection = Connection(self)
        self.dial: Callable[[], Connection | None] | None = None  # for placements with no socket
        self.handle: weakref.ref[Any] | None = None
        self._claim: weakref.ref[Claim] | None = None

    @classmethod
    def to(cls, identity: Identity) -> Route:
        return routes.get(identity["id"]) or routes.setdefault(identity["id"], cls(identity))

    def claim(self) -> Claim:
        if (claim := self._claim() if self._claim else None) is None:
            claim = Claim(self)
            self._claim = weakref.ref(claim, self._on_unclaimed)
        return claim

    @interrupts.protected
    def _on_unclaimed(self, _: object) -> None:
        # Not in `Claim.__del__`, during which the reactor would still find the claim alive.
        if self.ends_with_handle and reactor is not None:
            reactor.current().soon(self.let_go)

    def let_go(self) -> None:
        if (self._claim and self._claim()) or not self.ends_with_handle:
            return
        if pending := list(self.connection.pending.values()):
            pending[-1].watch(lambda: reactor.current().soon(self.let_go))
        elif attachment.current is not None:
            attachment.current.tell("let_go", self.id)

    def pin(self) -> None:
        """Another process is about to have a handle."""
        if self.ends_with_handle:
            self.ends_with_handle = False
            session.node().tell("pin", self.id)

    def refresh(self) -> None:
        """Catch up with an upgrade that another process may have made."""
        if (node := attachment.current) is not None and self.obituary is None:
            asked = node.request("identify", self.id)
            if asked.exception() is None and self.cls is None:
                self.learn(asked.result())

    def learn(self, identity: Identity) -> None:
        """The actor has been upgraded."""
        self.identity = identity
        if handle := self.handle and self.handle():
            handle.__dict__.clear()  # its cached methods

    def bury(self, obituary: Obituary) -> None:
        self.obituary, self.ends_with_handle = obituary, False
        routes.pop(self.id, None)

    def death(self, obituary: Obituary) -> Raised:
        died = ActorDied(self.name, obituary["cause"], obituary["logs"])
        if obituary["error"]:
            died.__cause__ = failures.unpack_failure(obituary["error"])
        return Raised(died)

    def ready(self) -> Call[None]:
        """Finishes when `__init__` has, or with the exception that it raised."""

        def check(obituary: Obituary | None, _: object = None) -> Raised | None:
            if obituary is not None and obituary["error"]:
                return Raised(failures.unpack_failure(obituary["error"]))
            return obituary and self.death(obituary)

        if self.obituary is None:
            call = session.node().request("until_ready", self.id, open=check)
            call.label = f"{self.name}.__init__"
        else:
            (call := Call()).finish(self.obituary, open=check)
        return call

    def connect(self, closed: Connection) -> Connection | None:
        """A connection to the actor's current or next life. None if there will be none."""
        self._mourn(closed)
        node = session.node() if self.obituary is None else None
        with _lock:
            if node is None or self.obituary is not None:
                return None
            if self.connection is closed:
                attached = []
                if (connection := self.dial() if self.dial else None) is None:
                    near, far = socket_pair()
                    connection, attached = SocketConnection(self, near), [far]
                self.connection = connection
                node.link.ask(connection.on_obituary, "connect", self.id, attached=attached)
            return self.connection

    def resubmit(
        self, closed: Connection, call: ActorCall, kind: int, name: str, *rest: Any
    ) -> ActorCall:
        """Send a call that `closed` did not take."""
        if (connection := self.connect(closed)) is not None:
            return connection.submit(call, kind, name, *rest)
        assert self.obituary is not None
        call.connection, call.label = closed, f"{self.name}.{name}"
        call.finish(self.obituary, open=self.death, failed=True)
        if kind in (TELL, MESSAGE):
            session.note(
                f"{call.label} was not sent: {ActorDied(self.name, self.obituary['cause'])}"
            )
        return call

    def unsendable(self, method: str, args: Any, kwargs: Any, error: Exception) -> Exception:
        from pulsing_kernel.transport.captures import unsendable

        info = self.identity["methods"].get(method)
        names = [name for name, kind, *_ in info["parameters"] if kind < 2] if info else []
        labels = [*names, *(f"args[{i}]" for i in range(len(names), len(args)))]
        roots = dict(zip(labels, args, strict=False)) | kwargs
        return unsendable(f"the arguments of {self.name}.{method}", roots, error)

    @interrupts.exposed
    def _mourn(self, closed: Connection) -> None:
        """Wait for the node to say whether the actor will be restarted."""
        if type(closed) is not Connection and not closed.over.wait(_OBITUARY_SECONDS):
            closed.on_obituary(
                Obituary(cause="closed its socket", logs="", final=False, error=None)
            )


def _on_identity(request: Request, identity: Identity) -> None:
    if route := routes.get(identity["id"]):
        route.cls = route.code_digest = None
        route.learn(identity)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    hosted.clear()
    for route in routes.values():
        route.ends_with_handle = False
        route.connection = Connection(route)
        route.dial = None


attachment.handlers["identity"] = _on_identity
os.register_at_fork(after_in_child=_after_fork)
