"""The node's side of a template process."""

import os
import socket
import sys
from collections.abc import Mapping
from typing import NamedTuple

from pulsing_kernel.transport.launch import launch

# Variables that are read when the interpreter or NumPy loads, which a fork is too late for.
_READ_AT_START = (
    *("PYTHON", "LD_", "MALLOC_", "GLIBC_", "LANG", "LC_"),
    *("OMP_", "OPENBLAS_", "GOTO_", "MKL_", "BLIS_", "KMP_", "NPY_", "NUMPY_"),
)
_SITE_FOLDERS = [folder for folder in sys.path if folder.endswith("-packages")]


class Recipe(NamedTuple):
    """What kind of template a process is forked from."""

    env: Mapping[str, str]
    preload: list[str]
    entry: str = "pulsing_kernel.worker.main"
    variant: object = None  # recipes that differ in it share no template

    @classmethod
    def for_actors(cls, env: Mapping[str, str], preload: list[str]) -> Recipe:
        return cls(env, ["pulsing_kernel.client.actor_class", *preload])

    def key(self) -> object:
        """Equal for spawns that can share a template. Installing a package changes it."""
        variables = sorted(item for item in self.env.items() if item[0].startswith(_READ_AT_START))
        installed = (os.stat(folder).st_mtime_ns for folder in _SITE_FOLDERS)
        return self.entry, self.variant, *variables, *installed


class Template:
    def __init__(self, recipe: Recipe) -> None:
        self.key = recipe.key()
        self.socket, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.setblocking(False)
        with far:
            args = recipe.entry, recipe.preload
            self.pid = launch("pulsing_kernel.worker.template", args, far.fileno(), recipe.env)
