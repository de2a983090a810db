"""Checks the options of `pk.remote` and `options`."""

from collections.abc import Mapping
from typing import Any

from pulsing_kernel.protocol.errors import nearest
from pulsing_kernel.protocol.records import Options
from pulsing_kernel.protocol.settings import parse_size

MOST_CONCURRENCY = 10_000
_NEEDS = {  # the placements that can honour an option
    **dict.fromkeys(("keep", "memory"), ("process",)),
    **dict.fromkeys(("threads", "env"), ("process", "ray")),
    **dict.fromkeys(("num_cpus", "num_gpus", "resources", "address"), ("ray",)),
}
_CHOICES = {"restart": ("never", "on-failure", "always"), "placement": ("process", "kernel", "ray")}
_RANGES = {
    "max_restarts": (int, 0, 10**9),
    "concurrency": (int, 1, MOST_CONCURRENCY),
    "threads": (int, 1, 4096),
    "backoff": (float, 0, 30),
    **dict.fromkeys(("num_cpus", "num_gpus", "resources"), (float, 0, 10**9)),
}


def updated(options: Options, changes: Mapping[str, Any]) -> Options:
    options = options._replace(**{name: _checked(name, value) for name, value in changes.items()})
    for name, placements in _NEEDS.items():
        if getattr(options, name) and options.placement not in placements:
            raise ValueError(
                f'{name}= needs placement="{placements[0]}", not "{options.placement}"'
            )
    return options


def check_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 256 or not name.isprintable():
        raise ValueError(f"an actor's name is 1 to 256 printable characters, not {name!r}")
    if name.startswith("system/"):
        raise ValueError(f"{name!r} is reserved: names under system/ belong to the node")
    return "".join(name)  # a plain str, even from a subclass


def _checked(name: str, value: Any) -> Any:
    if name not in Options._fields:
        raise TypeError(f"there is no actor option {name!r}.{nearest(name, Options._fields)}")
    if value is None and Options._field_defaults[name] is None:
        return None
    if name in _CHOICES:
        if value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {_CHOICES[name]}, not {value!r}")
        return "".join(value)
    if name in ("env", "resources") and not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict, not {value!r}")
    if name == "env":
        return _checked_env(value)
    if name == "resources":
        return {str(resource): _number(name, amount) for resource, amount in value.items()}
    if name in _RANGES:
        return _number(name, value)
    if name == "memory":
        return parse_size(value, "memory")
    return str(value) if name == "address" else bool(value)


def _number(name: str, value: Any) -> Any:
    kind, low, high = _RANGES[name]
    is_number = hasattr(value, "__index__") or (kind is float and isinstance(value, float))
    if not is_number or not low <= value <= high:
        raise ValueError(f"{name} must be {kind.__name__} from {low} to {high:,}, not {value!r}")
    return kind(value)


def _checked_env(env: Mapping[Any, Any]) -> dict[str, str]:
    variables = {str(name): str(value) for name, value in env.items()}
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set as an environment variable to {value!r}")
    return variables
