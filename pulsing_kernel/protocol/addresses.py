"""Names of a node's local sockets. They are abstract, so they vanish with the node."""

import os


def link_address(key: str) -> str:
    """Where processes attach to the node that `key` names."""
    return f"\0pulsing/{os.getuid()}/{key}/link"


def control_address(node_id: str) -> str:
    """The node's local ZeroMQ endpoint."""
    return f"ipc://@pulsing/{os.getuid()}/{node_id}/core"


def new_id() -> str:
    """A random 128-bit number in decimal, as nodes and actors are identified."""
    return str(int.from_bytes(os.urandom(16)))
