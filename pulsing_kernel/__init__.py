"""Supervised actors and zero-copy tensors, for notebooks and scripts.

import pulsing_kernel as pk

@pk.remote
class Counter:
    def __init__(self): self.value = 0
    def add(self, n): self.value += n; return self.value

Counter.spawn().add(2).result()
"""

import sys

from pulsing_kernel import lazy

if not sys.platform.startswith("linux"):
    raise ImportError("pulsing-kernel runs on Linux only; on Windows, use it inside WSL2.")

TYPE_CHECKING = False  # every process imports this file, and not all of them need `typing`
if TYPE_CHECKING:
    from pulsing_kernel import extensions, shm
    from pulsing_kernel.client.actor_class import ActorClass, remote
    from pulsing_kernel.client.actors import resolve, restart, stop, upgrade
    from pulsing_kernel.client.combine import as_completed, gather
    from pulsing_kernel.client.handle import Handle
    from pulsing_kernel.client.messaging import Down, ask, current, monitor, receive, send
    from pulsing_kernel.client.pool import Pool
    from pulsing_kernel.client.remote_system import connect, public_key
    from pulsing_kernel.client.stream import Stream
    from pulsing_kernel.client.system import (
        System,
        SystemActorProxy,
        init,
        request,
        service,
        shutdown,
        system,
    )
    from pulsing_kernel.forge.forge import Forge
    from pulsing_kernel.forge.result import ToolResult
    from pulsing_kernel.protocol.errors import (
        ActorDied,
        Deadlock,
        Rejected,
        RemoteError,
        ServiceError,
        Unsendable,
    )
    from pulsing_kernel.sandbox.spec import Allow, Limits
    from pulsing_kernel.transport.call import Call

__all__ = [
    "ActorClass", "ActorDied", "Allow", "Call", "Deadlock", "Down", "Forge", "Handle", "Limits",
    "Pool", "Rejected", "RemoteError", "ServiceError", "Stream", "System", "SystemActorProxy",
    "ToolResult", "Unsendable", "as_completed", "ask", "connect", "current", "extensions", "gather",
    "init", "monitor", "public_key", "receive", "remote", "request", "resolve", "restart", "send",
    "service", "shm", "shutdown", "stop", "system", "upgrade",
]  # fmt: skip

_HOMES = {
    ".client.actor_class": "ActorClass remote",
    ".client.actors": "resolve restart stop upgrade",
    ".client.combine": "as_completed gather",
    ".client.handle": "Handle",
    ".client.messaging": "Down ask current monitor receive send",
    ".client.pool": "Pool",
    ".client.remote_system": "connect public_key",
    ".client.stream": "Stream",
    ".client.system": "System SystemActorProxy init request service shutdown system",
    ".forge.forge": "Forge",
    ".forge.result": "ToolResult",
    ".jupyter.extension": "load_ipython_extension",
    ".protocol": "__version__",
    ".protocol.errors": "ActorDied Deadlock Rejected RemoteError ServiceError Unsendable",
    ".sandbox.spec": "Allow Limits",
    ".transport.call": "Call",
}
__getattr__, __dir__ = lazy.exports(__name__, _HOMES)
