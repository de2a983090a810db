"""The nodes of a Jupyter server's kernels, as one view sees them.

Besides the services of its kernel's node, the view may ask "jupyter" for "orphans", the nodes whose
kernel has gone, and to "end" one of them.
"""

import asyncio
import os
from contextlib import suppress
from typing import Any

from pulsing_kernel.client import discovery
from pulsing_kernel.client.remote_system import RemoteSystem
from pulsing_kernel.jupyter.feed import Json, NoNode, Query, kernel_id
from pulsing_kernel.protocol.addresses import kernel_key
from pulsing_kernel.protocol.errors import Code, ServiceError

_PATIENCE = 2.0  # seconds, for a node to say who owns it


class ServerNodes:
    def __init__(self, kernels: Any, kernel: str) -> None:
        # A kernel that has gone is known by the name that Jupyter gave its connection file.
        usual = os.path.join(kernels.connection_dir, f"kernel-{kernel}.json")
        manager = kernels.get_kernel(kernel) if kernel in kernels else None
        self._key = kernel_key(getattr(manager, "connection_file", "") or usual)
        self._folder_key = kernel_key(usual).partition("-")[0]
        self._nodes: dict[str, RemoteSystem] = {}  # by address
        self._own: RemoteSystem | None = None

    async def ask(self, query: Query) -> Any:
        if query.service == "jupyter":
            return await self._ask_server(query)
        node = self._own = self._own or next(iter(self._find(self._key)), None)
        if node is None:
            raise NoNode("This notebook has no node. One starts when it first uses pulsing_kernel.")
        try:
            return await node.request(*query)
        except ServiceError as refusal:
            if refusal.code == Code.UNAVAILABLE:  # perhaps the node itself is
                found = self._find(self._key)
                self._own = found[0] if len(found) == 1 else None
                if node not in found:
                    raise NoNode("The node has ended.") from None
            raise

    def _find(self, key: str) -> list[RemoteSystem]:
        found = {
            address: self._nodes.get(address) or RemoteSystem(address, None, None)
            for address in discovery.addresses(key)
        }
        self._nodes = {a: node for a, node in self._nodes.items() if key not in a} | found
        return list(found.values())

    async def _ask_server(self, query: Query) -> Any:
        nodes = self._find(self._folder_key)
        described = await asyncio.gather(*map(_as_orphan, nodes))
        orphans = {o["node_id"]: (o, n) for o, n in zip(described, nodes, strict=True) if o}
        if query.operation == "orphans":
            return [orphan for orphan, _ in orphans.values()]
        if query.operation != "end" or not isinstance(query.body, str):
            raise ServiceError(Code.INVALID_ARGUMENT, 'ask for "orphans", or to "end" a node id')
        if query.body not in orphans:
            raise ServiceError(Code.CONFLICT, "That node has ended, or has a kernel again.")
        return await orphans[query.body][1].request("runtime@1", "drain")


async def _as_orphan(node: RemoteSystem) -> Json | None:
    with suppress(ServiceError):  # it is ending, or frozen
        info = await node.request("runtime@1", "node_info", timeout=_PATIENCE)
        owner = info["owner"]
        if owner["gone_secs"] is not None and info["state"] == "Ready":
            actors = (await node.request("actors@1", "list", timeout=_PATIENCE))["actors"]
            return {
                "node_id": info["node_id"],
                "kernel": kernel_id(owner["connection_file"]),
                "name": os.path.basename(owner["label"]),
                "gone_secs": int(owner["gone_secs"]),
                "actors": [actor["name"] for actor in actors],
            }
    return None
