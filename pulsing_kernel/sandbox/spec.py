"""What sandboxed code may do, as data."""

import os
import resource
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from pulsing_kernel.protocol.settings import parse_size
from pulsing_kernel.protocol.wire import parse_service_id


class Allow(Struct, forbid_unknown_fields=True, repr_omit_defaults=True):
    """What sandboxed code gets besides its root folder.

    `read` and `write` list files and folders. `network` grants IP, never Unix sockets. `env` names
    variables to pass on, or is a dict of values. `services` lists "name@1" or "name@1/operation".
    """

    read: Sequence[Any] = ()
    write: Sequence[Any] = ()
    network: bool = False
    gpu: bool = False
    env: Sequence[str] | dict[str, str] = ()
    services: Sequence[str] = ()

    def __post_init__(self) -> None:
        for flag in ("network", "gpu"):
            if not isinstance(value := getattr(self, flag), bool):
                raise TypeError(f"Allow's {flag} is True or False, not {value!r}")
        self.read = [os.fsdecode(path) for path in _listed(self.read)]
        self.write = [os.fsdecode(path) for path in _listed(self.write)]
        self.env = dict(self.env) if isinstance(self.env, dict) else _listed(self.env)
        self.services = _listed(self.services)
        for text in (*self.env, *(self.env.values() if isinstance(self.env, dict) else ())):
            if not isinstance(text, str):
                raise TypeError(f"Allow's env holds names, or a dict of strings, not {text!r}")
        for service in self.services:
            parse_service_id(str(service).partition("/")[0])


class Limits(Struct, forbid_unknown_fields=True):
    """What a worker, with all that it starts, may use. Sizes are bytes, or text such as "2GB".

    `seconds` and `output` count for each call, and `terminal_seconds` for a terminal's life.
    """

    seconds: float = 600.0
    memory: Any = "4GB"
    processes: int = 256
    file_size: Any = "4GB"
    output: Any = "64MB"
    terminal_seconds: float = 3600.0

    def __post_init__(self) -> None:
        for name in ("memory", "file_size", "output"):
            setattr(self, name, parse_size(getattr(self, name), f"the {name} limit"))
        for name in ("seconds", "processes", "terminal_seconds"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 < value <= 1e6:
                raise ValueError(
                    f"the {name} limit must be over 0 and at most 1,000,000, not {value!r}"
                )
        self.processes = int(self.processes)


class Spec(Struct, forbid_unknown_fields=True, kw_only=True):
    """One sandbox. `grants.make_spec` makes it, so its paths are real and checked."""

    abi: int  # of Landlock; 0 when the user has turned the sandbox off
    root: str | None  # None: the home folder
    home: str | None = None  # None: a new folder that ends with the sandbox
    read: list[str]
    write: list[str]
    network: bool
    gpu: bool
    env: dict[str, str]
    services: list[str]
    limits: Limits
    entry: str | None = None  # "module:function", for a Python worker
    argv: list[str] | None = None  # or a program
    site: list[str] = []
    numpy: bool = True  # preloaded; a worker that can do without it forks faster
    terminal: bool = False  # its output is a terminal, which is its input too


class Verdict(Struct):
    """How a sandbox ended. It is sent once the whole process tree is gone."""

    cause: str
    limit: str | None = None
    code: int | None = None  # of its first process; negative for a signal


def amount(size: float) -> str:
    """A size, as the errors about limits give it."""
    unit, scale = next(u for u in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 0)) if size >= u[1])
    return f"{size / (scale or 1):.4g} {unit}"


def file_size_limit(size: int | None = None) -> str:
    """By default, this process's own."""
    return f"its file size limit of {amount(size or resource.getrlimit(resource.RLIMIT_FSIZE)[0])}"


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | bytes | os.PathLike) else list(items)
