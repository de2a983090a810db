"""Subcommands for remote access."""

from typing import Any

from IPython.core.error import UsageError

from pulsing_kernel.client import remote_system
from pulsing_kernel.client.system import request
from pulsing_kernel.jupyter import reports
from pulsing_kernel.jupyter.commands import COMPLETERS, choose, command
from pulsing_kernel.jupyter.tables import Table, Text


def _access(operation: str, **body: object) -> Any:
    return request("runtime@1", f"access/{operation}", body).result()


@command("%pulsing listen [ADDRESS]")
def listen(shell: Any, address: str | None = None) -> Table:
    """Accept listed keys on a TCP address, by default a free port on loopback. `off` ends that."""
    if address == "off":
        return reports.access(_access("close"))
    state = _access("list")
    if state["address"] is None or address not in (None, state["address"]):
        state = _access("listen", **({"address": address} if address else {}))
    return reports.access(state)


@command("%pulsing allow KEY [read|operate|admin]")
def allow(shell: Any, key: str, access: str = "read") -> Table:
    """Let a public key in, by default only to read."""
    grant = choose(access.lower(), ["read", "operate", "admin"]).capitalize()
    return reports.access(_access("allow", key=key, access=grant))


@command("%pulsing revoke KEY")
def revoke(shell: Any, key: str) -> Table:
    """Shut a public key out, even if it is connected."""
    return reports.access(_access("revoke", key=key))


@command("%pulsing connect [ADDRESS] [SERVER_KEY]")
def connect(shell: Any, address: str | None = None, server_key: str | None = None) -> Any:
    """Reach another node: `node = %pulsing connect ...`. Alone, it shows your public key."""
    try:
        if address is None:
            return Text(remote_system.public_key())
        return remote_system.connect(address, server_key)
    except (ValueError, OSError) as error:
        raise UsageError(str(error)) from None


COMPLETERS["KEY"] = lambda earlier: [entry["key"] for entry in _access("list")["allowed"]]
