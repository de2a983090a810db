"""Names of a node's local sockets. They are abstract, so they vanish with the node."""

import os


def link_address(key: str) -> str:
    """Where processes attach to the node that `key` names."""
    return f"\0pulsing/{os.getuid()}/{key}/link"


def control_address(key: str, node_id: str) -> str:
    """The node's local ZeroMQ endpoint."""
    return f"ipc://@pulsing/{os.getuid()}/{key}/{node_id}"


def kernel_key(connection_file: str) -> str:
    """The key of a kernel's node. Kernels of one runtime folder share the part before the dash."""
    from hashlib import sha256

    path = os.fsencode(os.path.realpath(connection_file))
    return f"{sha256(os.path.dirname(path)).hexdigest()[:8]}-{sha256(path).hexdigest()[:16]}"


def new_id() -> str:
    """A random 128-bit number in decimal, as nodes and actors are identified."""
    return str(int.from_bytes(os.urandom(16)))
