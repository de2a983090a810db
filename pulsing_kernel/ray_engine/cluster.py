"""The user's connection to Ray, and what its machines can offer."""

import os
from typing import Any

import ray

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.records import Options

_joined: dict[str | None, str] = {}  # the address that each connection of ours was made to


def session() -> str | None:
    """Names the current connection. Check it before any other call, or Ray starts a cluster."""
    return str(ray.get_runtime_context().get_worker_id()) if ray.is_initialized() else None


def join(address: str | None) -> None:
    """Use the connection that the user made, or make one to the address that they gave."""
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", current, _joined.get(session())):
            raise ValueError(f"Ray is connected to {current}, not {address}: call ray.shutdown()")
    elif address := address or os.environ.get("RAY_ADDRESS"):
        ray.init(address=address)
        _joined[session()] = address
    else:
        raise ServiceError(
            Code.UNAVAILABLE,
            'placement="ray" needs a cluster. Call ray.init(...) first, '
            'or give the option address="HOST:PORT".',
        )


def demands(options: Options) -> dict[str, float]:
    wanted = {"CPU": options.num_cpus, "GPU": options.num_gpus, **(options.resources or {})}
    return {name: amount for name, amount in wanted.items() if amount}


def require_a_machine(options: Options) -> None:
    """Ray would wait for ever for a machine that the cluster does not have."""
    wanted = demands(options)
    machines: list[dict[str, Any]] = [m["Resources"] for m in ray.nodes() if m["Alive"]]
    if not any(all(has.get(name, 0) >= n for name, n in wanted.items()) for has in machines):
        most = {name: max((has.get(name, 0) for has in machines), default=0) for name in wanted}
        raise ServiceError(
            Code.RESOURCE_EXHAUSTED,
            f"no machine of the Ray cluster has {wanted}. The most that any has of each is {most}.",
        )


def scheduling(options: Options) -> dict[str, Any]:
    """The options of the Ray actor."""
    given = {name: getattr(options, name) for name in ("num_cpus", "num_gpus", "resources")}
    variables = options.variables()
    return given | ({"runtime_env": {"env_vars": variables}} if variables else {})
