"""The node's side of a template process."""

import os
import socket
import sys
from collections.abc import Mapping

from pulsing_kernel.transport.launch import launch

# Variables that are read when the interpreter or NumPy loads, which a fork is too late for.
_READ_AT_START = (
    *("PYTHON", "LD_", "MALLOC_", "GLIBC_", "LANG", "LC_"),
    *("OMP_", "OPENBLAS_", "GOTO_", "MKL_", "BLIS_", "KMP_", "NPY_", "NUMPY_"),
)
_SITE_FOLDERS = [folder for folder in sys.path if folder.endswith("-packages")]


def template_key(env: Mapping[str, str]) -> object:
    """Equal for spawns that can share a template. Installing a package changes it."""
    variables = sorted(item for item in env.items() if item[0].startswith(_READ_AT_START))
    return *variables, *(os.stat(folder).st_mtime_ns for folder in _SITE_FOLDERS)


class Template:
    def __init__(self, env: Mapping[str, str], preload: list[str]) -> None:
        self.key = template_key(env)
        self.socket, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.setblocking(False)
        with far:
            args = "pulsing_kernel.worker.main", ["pulsing_kernel.client.actor_class", *preload]
            self.pid = launch("pulsing_kernel.worker.template", args, far.fileno(), env)
