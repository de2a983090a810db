"""The node's entry point."""

import os
import socket

from pulsing_kernel.node.template import Recipe, Template
from pulsing_kernel.sandbox import family
from pulsing_kernel.transport.linux import close_from


def main(node_id: str, key: str, preload: list[str]) -> None:
    """Serve on the listening socket at descriptor 3 until the node has stopped."""
    close_from(4)  # whatever else the owner left inheritable
    listener = socket.socket(fileno=3)
    listener.set_inheritable(False)
    family.become_subreaper()
    template = Template(Recipe.for_actors(os.environ, preload))  # it imports meanwhile

    import asyncio

    from pulsing_kernel.node.host import ActorSystem

    async def serve() -> None:
        await ActorSystem(node_id, key, listener, template).run()
        os._exit(0)  # nothing is left to tidy, and the owner is waiting

    asyncio.run(serve())
