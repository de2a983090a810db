"""Spawning on Ray, and the node's requests about each life of such an actor."""

import atexit
import os
from functools import partial
from typing import Any, NamedTuple

from pulsing_kernel.client import session
from pulsing_kernel.client.route import Route
from pulsing_kernel.protocol.records import Obituary, Options, Spawn
from pulsing_kernel.ray_engine import arrays, cluster
from pulsing_kernel.ray_engine.bridge import Bridge
from pulsing_kernel.transport import attachment, interrupts, threads
from pulsing_kernel.transport.link import Request
from pulsing_kernel.transport.parcel import Packed


class _Placed(NamedTuple):
    options: Options
    arguments: tuple[Any, ...]  # of the constructor, for every restart
    bridge: Bridge  # to the current life, or to the next


_placed: dict[str, _Placed] = {}


def spawn(node: attachment.Attachment, request: Spawn, code: Packed, arguments: Packed) -> Route:
    options = Options(*request["options"])  # type: ignore[arg-type]
    cluster.join(options.address)
    cluster.require_a_machine(options)
    arrays.export(code, store=False)  # refuses a writable shared array that the class mentions
    return _spawn(node, request, options, code, arrays.export(arguments, store=True)[:2])


@interrupts.protected
def _spawn(
    node: attachment.Attachment, request: Spawn, options: Options, code: Packed, arguments: Any
) -> Route:
    if _end_all not in node.on_end:
        node.on_end.append(_end_all)
    route = Route.to(request["identity"])
    _placed[route.id] = _Placed(options, arguments, bridge := Bridge(route))
    route.connection = bridge.connection
    route.dial = partial(_dial, route.id)
    request["parcels"] = [(code[0], len(code[1]))]
    node.link.ask(bridge.connection.on_obituary, "spawn", request, attached=code[1])
    return route


def _dial(actor_id: str) -> Any:
    return _placed[actor_id].bridge.connection if actor_id in _placed else None


def _live(request: Request, actor_id: str) -> None:
    options, arguments, bridge = _placed[actor_id]
    threads.workers.submit(partial(bridge.start, request, options, arguments))


def _retire(request: Request, actor_id: str, obituary: Obituary) -> None:
    placed = _placed.pop(actor_id) if obituary["final"] else _placed[actor_id]
    old = placed.bridge
    if not obituary["final"]:
        _placed[actor_id] = placed._replace(bridge=Bridge(old.connection.route))
    old.end(obituary["cause"])
    old.connection.on_obituary(obituary)


def _end_all() -> None:
    while _placed:
        _placed.popitem()[1].bridge.end("ended with its node")


attachment.handlers.update(live_on_ray=_live, retire_ray=_retire)
atexit.register(session.shut_down)  # ahead of Ray's own, which would cut the actors off
os.register_at_fork(after_in_child=_placed.clear)
